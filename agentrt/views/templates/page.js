
// What the reader does, and on a served page the updates. Those change only what has changed.
const main = document.querySelector("main");

// Calls and states

let loading;
async function fill(holder) {
  const stamp = holder.dataset.stamp ?? "";
  if (holder.filled === stamp) return;
  const address = document.getElementById("steps").dataset.values;
  try {
    loading ??= address ? fetch(address).then((response) => response.json()) : JSON.parse(document.getElementById("data").textContent);
    stored = await loading;
    morphChildren(holder, valuesOf(holder.dataset));
    holder.filled = stamp;
  } catch {
    loading = undefined;
    holder.textContent = "This could not be loaded. Close it and open it again.";
  }
}

const fillOpen = () => Promise.all([...main.querySelectorAll("details[open] > :is([data-call], [data-state])")].map(fill));
document.addEventListener("toggle", fillOpen, true);

function openAddressed() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) {
    target.open = true;
    target.scrollIntoView();
  }
}
addEventListener("hashchange", openAddressed);
openAddressed();

let pressed;
document.addEventListener("pointerdown", ({ target }) => (pressed = target));
document.addEventListener("click", (event) => {
  // A selection that is dragged out of a dialog also ends in a click on its backdrop.
  if (event.target instanceof HTMLDialogElement && event.target === pressed) return event.target.close();
  // The second click of a double click is never an answer, whatever it lands on.
  if (event.detail > 1 && event.target.closest("form[method=post] button")) return event.preventDefault();
  const link = event.target.closest("a.cite, a.bar");
  const target = link && document.getElementById(link.hash.slice(1));
  if (target instanceof HTMLDialogElement) {
    event.preventDefault();
    target.showModal();
  } else if (target) {
    target.open = true;
  }
});

// Updating in place

function morph(old, fresh) {
  if (old instanceof Text) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length)); // which keeps a selection
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.matches(".cards")) keepCards(old, fresh);
  else if (!old.matches("[data-own], textarea") && !old.isEqualNode(fresh)) morphChildren(old, fresh);
}

// No node is ever moved, since that would lose its focus and its scroll position.
function morphChildren(old, fresh) {
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const [id, child] of byId) if (!wanted.has(id)) child.remove();
  let next = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const element = next instanceof Text && node instanceof Element ? next.nextElementSibling : next;
    const twin = node.id ? byId.get(node.id) : !element?.id && element?.nodeName === node.nodeName && element;
    if (twin?.parentNode !== old) {
      old.insertBefore(node, next);
      continue;
    }
    while (next !== twin) next = removed(next);
    morph(twin, node);
    next = twin.nextSibling;
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// A card that is on the page keeps its place and its size, so that no other slides under the pointer.
function keepCards(cards, fresh) {
  for (const card of [...cards.children].filter((card) => !card.matches(".answered"))) {
    const twin = [...fresh.children].find((other) => other.id === card.id);
    if (twin && !twin.matches(".answered")) continue;
    card.style.minHeight = `${card.getBoundingClientRect().height}px`;
    card.classList.add("answered");
    const [typed, focused] = [card.querySelector("[name=text]")?.value, card.contains(document.activeElement)];
    card.querySelector("form")?.remove();
    const verdict = card.appendChild(twin?.querySelector(".verdict") ?? add(card, "p", "This no longer waits."));
    if (typed && !card.sent) add(card, "p", `Not sent, as it was answered elsewhere: ${typed}`);
    if (focused) Object.assign(verdict, { tabIndex: -1 }).focus({ preventScroll: true });
    if (!twin) card.removeAttribute("id"); // the same question may be asked again
  }
  const known = new Set([...cards.children].map((card) => card.id));
  cards.append(...[...fresh.children].filter((card) => !known.has(card.id)));
}

// What the reader is using, and the elements around it in case it goes.
function inUse() {
  const isInView = (element) => {
    const box = element?.getBoundingClientRect();
    return main.contains(element) && element !== main && box.height && box.bottom > 0 && box.top < innerHeight;
  };
  const selected = getSelection().isCollapsed ? null : getSelection().anchorNode?.parentElement;
  const first = scrollY ? [...main.querySelectorAll("[id]")].find((one) => isInView(one) && one.getBoundingClientRect().top >= 0) : null;
  const chain = [];
  let element = [selected, document.activeElement, [...main.querySelectorAll(":hover")].pop(), first].find(isInView);
  for (; element && element !== main; element = element.parentElement) chain.push([element, element.getBoundingClientRect().top]);
  return chain;
}

function setStale(message) {
  const banner = document.getElementById("stale");
  if (banner.textContent !== message) banner.textContent = message;
  document.body.classList.toggle("stale", Boolean(message));
}

async function update() {
  const url = new URL(location);
  url.searchParams.set("unless", main.dataset.version);
  const response = await fetch(url, { signal: AbortSignal.timeout(20_000) }).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (response?.status === 404) return setStale("This run has been deleted. What you see is stale.");
  if ([401, 403].includes(response?.status)) return setStale("The server no longer knows you, so what you see is stale. Sign in, or open the address that it printed.");
  const page = response?.ok && text !== null && new DOMParser().parseFromString(text, "text/html");
  const fresh = page && page.querySelector("main[data-version]");
  if (!fresh && response?.status !== 204) return setStale("The server does not answer, so what you see is stale. Still trying.");
  setStale("");
  if (!fresh) return;
  const places = inUse();
  morph(main, fresh);
  document.title = page.title;
  const [anchor, top] = places.find(([element]) => element.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
  loading = undefined;
  await fillOpen();
}

// One at a time, or an older page could arrive last.
let updating = Promise.resolve();
const refresh = () => (updating = updating.then(update, update));

if (main.dataset.version) {
  const pause = () => (document.hidden ? 5000 : "busy" in main.dataset ? 200 : 1000);
  const again = () => setTimeout(() => refresh().finally(again), pause());
  again();
}

// Forms

document.addEventListener("keydown", (event) => {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("[data-send]");
  if (sends && !matchMedia("(pointer: coarse)").matches) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

document.addEventListener("input", ({ target }) => target.form && (target.form.key = undefined));

document.addEventListener("submit", async (event) => {
  const [form, card] = [event.target, event.target.closest(".card") ?? {}];
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.busy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const data = new FormData(form, event.submitter);
  // The same until something else is typed, so that sending again after a lost reply does nothing twice.
  data.set("key", (form.key ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0")));
  const refusal = form.querySelector(".refusal");
  form.busy = card.sent = true;
  refusal.textContent = "";
  try {
    const body = form.enctype === "multipart/form-data" ? data : new URLSearchParams(data);
    const reply = await (await fetch(form.action, { method: "POST", body })).json();
    if (reply.error) throw new RangeError(reply.error);
    if (reply.open) return location.assign(reply.open);
    form.key = undefined;
    if (data.has("goal") && form.elements.goal.value === data.get("goal")) form.reset();
  } catch (error) {
    card.sent = false;
    refusal.textContent = error instanceof RangeError ? error.message : "The server did not answer. It is safe to try again.";
  } finally {
    form.busy = false;
  }
  if (main.dataset.version) await refresh();
});
