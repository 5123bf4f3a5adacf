"use strict";
// Stored text only ever reaches the page through textContent.
let data;
const stored = () => (data ??= JSON.parse(document.getElementById("data").textContent));

// The same as store/unpacking.py.
function expand(value) {
  if (Array.isArray(value)) return value.map(expand);
  if (value === null || typeof value !== "object") return value;
  const [tag] = Object.keys(value);
  if (tag === "$") return unpack(stored().values[value.$][1]);
  if (tag === "$list") return chain(...value[tag]);
  if (tag === "$dict") return Object.fromEntries(chain(...value[tag]));
  if (tag === "$text") return chain(...value[tag]).join("");
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expand(item)]));
}

function chain(head, tail) {
  const links = [tail];
  for (; head; head = stored().values[head][0]) links.push(JSON.parse(stored().values[head][1]));
  return links.reverse().flat().map(expand);
}

const unpack = (text) => (text === null ? null : expand(JSON.parse(text)));

function add(parent, tag, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function show(parent, label, value) {
  if (value === "" || value === null) return;
  add(parent, "h5", label);
  const files = [];
  const named = (_, item) => (isFile(item) && files.push(item) ? `[${item.name || item.media_type}]` : item);
  add(parent, "pre", typeof value === "string" ? value : JSON.stringify(value, named, 2)).tabIndex = 0;
  for (const file of files) showFile(parent, file);
}

const isFile = (item) => typeof item?.base64 === "string" && /^(image\/(png|jpeg|gif|webp)|application\/pdf)$/.test(item.media_type);

function showFile(parent, { base64, media_type, name }) {
  const address = `data:${media_type};base64,${base64}`;
  if (media_type === "application/pdf") Object.assign(add(parent, "a", name || "PDF"), { href: address, download: "file.pdf" });
  else Object.assign(add(parent, "img", ""), { src: address, alt: name || "A picture", className: "file" });
}

function showMessage(parent, message, label) {
  for (const block of JSON.parse(message.raw || "[]")) show(parent, `${label}: thinking`, block.thinking ?? "");
  show(parent, `${label}: thinking`, message.thinking ?? "");
  for (const result of message.results) show(parent, `Result of ${result.id}`, result.text);
  show(parent, label, message.text);
  for (const file of [...message.results, message].flatMap((part) => part.files ?? []).filter(isFile)) showFile(parent, file);
  for (const call of message.calls) show(parent, `${label}: calls ${call.name}`, call.arguments);
}

function fill(details) {
  if (details.dataset.state) return show(details, "State", unpack(stored().states[details.dataset.state]));
  const [kind, ...packed] = stored().calls[details.dataset.call];
  const [request, result] = packed.map(unpack);
  if (kind !== "model") {
    show(details, "Arguments", request);
    return show(details, "Result", result);
  }
  const earlier = add(details, "details", "");
  add(earlier, "summary", "The rest of the request: system prompt, tools and earlier messages");
  show(earlier, "System", request.system);
  show(earlier, "Tools", request.tools.length ? request.tools : "");
  show(earlier, "Output schema", request.schema);
  request.messages.forEach((message, at, all) => {
    showMessage(at < all.length - 1 ? earlier : details, message, message.role === "user" ? "Sent" : "Model");
  });
  if (result) showMessage(details, result.message, "Reply");
}

document.addEventListener("toggle", ({ target }) => {
  if (!target.open || target.filled || !(target.dataset.call || target.dataset.state)) return;
  target.filled = true;
  fill(target);
}, true);

document.addEventListener("click", (event) => {
  if (event.target instanceof HTMLDialogElement) return event.target.close();
  const link = event.target.closest("a.cite, a.bar");
  const target = link && document.getElementById(link.hash.slice(1));
  if (target instanceof HTMLDialogElement) {
    event.preventDefault();
    target.showModal();
  } else if (target) {
    target.open = true;
  }
});

// A card that is on the page keeps its place and its size, so that no other slides under the pointer.
function keepCards(cards, fresh) {
  for (const card of [...cards.children].filter((card) => !card.matches(".answered"))) {
    const twin = [...fresh.children].find((other) => other.id === card.id);
    if (twin && !twin.matches(".answered")) continue;
    card.style.minHeight = `${card.getBoundingClientRect().height}px`;
    card.classList.add("answered");
    const typed = card.querySelector("textarea")?.value;
    card.querySelector("form")?.remove();
    card.append(twin?.querySelector(".verdict") ?? add(card, "p", "This no longer waits."));
    if (typed && !card.dataset.sent) add(card, "p", `Not sent, as it was answered elsewhere: ${typed}`);
  }
  const known = new Set([...cards.children].map((card) => card.id));
  cards.append(...[...fresh.children].filter((card) => !known.has(card.id)));
}

// Served live: redraw when the run changes, keeping what the reader has opened, typed and focused.
async function refresh() {
  const main = document.querySelector("main");
  const url = new URL(location);
  url.searchParams.set("unless", main.dataset.version);
  const response = await fetch(url);
  if (response.status !== 200) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (main.querySelector("dialog[open]")) return;
  const [opened, focused] = [main.querySelectorAll("details[id][open]"), document.activeElement.id];
  const [cards, freshCards] = [main, fresh].map((one) => one.querySelector("#cards"));
  if (cards) {
    const top = cards.getBoundingClientRect().top;
    keepCards(cards, freshCards);
    const parts = [...fresh.children];
    for (const old of [...main.children]) if (old !== cards) old.remove();
    cards.before(...parts.slice(0, parts.indexOf(freshCards)));
    cards.after(...parts.slice(parts.indexOf(freshCards) + 1));
    if (cards.offsetHeight) scrollBy(0, cards.getBoundingClientRect().top - top);
  } else {
    main.replaceChildren(...fresh.children);
  }
  main.dataset.version = fresh.dataset.version;
  data = undefined;
  for (const old of opened) document.getElementById(old.id)?.setAttribute("open", "");
  document.getElementById(focused)?.focus({ preventScroll: true });
}

// The second click of a double click is never an answer, whatever it lands on.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".card button")) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const [form, card] = [event.target, event.target.closest(".card")];
  if (!card) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  card.dataset.sent = "yes";
  try {
    const response = await fetch(location.pathname, { method: "POST", body });
    if (!response.ok) throw new Error(await response.text());
  } catch (error) {
    delete card.dataset.sent;
    form.querySelector(".refusal").textContent = error.message;
    return;
  }
  await refresh();
});

if (document.querySelector("main").dataset.version) {
  const again = () => setTimeout(() => refresh().catch(() => {}).then(again), 1000);
  again();
}
