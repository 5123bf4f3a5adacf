
// Sending forms. Each send has a key, and the server does nothing twice for one key.

const newKey = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");

// Give the server's reply with its `status`, which is 0 if nothing says whether the request arrived.
async function post(form, body, signal) {
  try {
    const response = await fetch(form.action, { method: "POST", body, signal });
    const reply = await response.json();
    if (response.ok) return { open: reply.open, status: response.status };
    if (typeof reply.error === "string") return { error: reply.error, status: response.status };
  } catch {}
  return { error: "The server did not answer. It is safe to try again.", status: 0 };
}

document.addEventListener("keydown", (event) => {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("[data-send]");
  if (sends && !matchMedia("(pointer: coarse)").matches) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.elements.goal) say(form);
  else if (!form.busy && (!form.dataset.confirm || confirm(form.dataset.confirm))) act(form, event.submitter);
});

// Buttons and cards

async function act(form, button) {
  const [data, card, refusal] = [new FormData(form, button), form.closest(".card") ?? {}, form.querySelector(".refusal")];
  const setBusy = (busy) => {
    form.busy = busy;
    form.ariaBusy = busy || null;
    form.querySelectorAll("textarea").forEach((box) => (box.readOnly = busy)); // or it would seem to have been sent
  };
  data.set("key", (form.key ??= newKey()));
  setBusy(true);
  refusal.textContent = "";
  const { error, status } = await post(form, new URLSearchParams(data), AbortSignal.timeout(30_000));
  refusal.textContent = error ?? "";
  await refresh(() => {
    if (data.has("waiting")) card.answer = { button: button?.textContent, fate: !error ? "taken" : status ? "refused" : "unknown" };
    setBusy(false);
  });
}

// Messages. One is in the box, or in the outbox, or in the conversation, and never in two of them.

const outbox = []; // those that the server has yet to confirm, the oldest first
let returned; // the one that was given back. It may have arrived, so the next send uses its key
const composer = () => document.querySelector("[data-send]")?.form;
const hasArrived = (key) => Boolean(document.querySelector(`[data-run$="${key}"]`));
const joined = (texts) => texts.filter(Boolean).join("\n");

function say(form) {
  const { goal, files } = form.elements;
  const message = { key: returned?.key ?? newKey(), data: new FormData(form), text: goal.value, files: [...(files?.files ?? [])] };
  if (!message.text.trim() && !message.files.length) return;
  message.data.set("key", message.key);
  returned = undefined;
  goal.value = form.querySelector(".refusal").textContent = "";
  attach(form, []);
  const bubble = (message.bubble = Object.assign(add(form.querySelector(".outbox"), "div", ""), { className: "said" }));
  bubble.dataset.key = message.key;
  add(bubble, "p", joined([message.text, ...message.files.map((file) => file.name)])).dir = "auto";
  add(bubble, "p", "Sending…").className = "quiet";
  if (outbox.push(message) === 1) deliver(form);
}

// One at a time, so that they arrive in order.
async function deliver(form) {
  while (outbox.length) {
    const [{ key, data, bubble }] = outbox;
    const { error, status, open } = await post(form, data);
    if (error && (status || !hasArrived(key))) return giveBack(form, error, status);
    if (open) return openConversation(form, open);
    outbox.shift();
    bubble.lastChild.textContent = "Sent";
    refresh();
  }
}

function giveBack(form, error, status) {
  const [unsent, { goal, files }] = [outbox.splice(0), form.elements];
  returned = status === 409 ? undefined : unsent[0]; // 409 says that its key is another message's
  goal.value = joined([...unsent.map(({ text }) => text), goal.value]);
  attach(form, [...unsent.flatMap((message) => message.files), ...(files?.files ?? [])]);
  unsent.forEach(({ bubble }) => bubble.remove());
  form.querySelector(".refusal").textContent = error;
}

function attach(form, files) {
  const chosen = new DataTransfer();
  files.forEach((file) => chosen.items.add(file));
  if (form.elements.files) form.elements.files.files = chosen.files;
}

// Take the messages that the conversation now shows out of the outbox, and out of the box.
function noticeArrivals() {
  for (const bubble of document.querySelectorAll(".outbox > *")) if (hasArrived(bubble.dataset.key)) bubble.remove();
  if (!returned || !hasArrived(returned.key)) return;
  const form = composer();
  const { goal, files } = form.elements;
  if (goal.value.startsWith(returned.text)) goal.value = goal.value.slice(returned.text.length).trimStart();
  attach(form, [...(files?.files ?? [])].filter((file) => !returned.files.includes(file)));
  form.querySelector(".refusal").textContent = "Your message did arrive, and is shown above.";
  returned = undefined;
}

// Whatever has been typed since the first message goes along, to the box of the conversation's page.
function openConversation(form, address) {
  const carry = () => {
    const [, ...unsent] = outbox.splice(0);
    remember(new URL(address, location).pathname, joined([...unsent.map(({ text }) => text), form.elements.goal.value]));
    form.querySelector(".outbox").replaceChildren();
    form.elements.goal.value = "";
  };
  addEventListener("pagehide", carry, { once: true });
  location.assign(address);
}

function restoreDraft() {
  const draft = recall(location.pathname);
  if (draft && composer()) composer().elements.goal.value = draft;
  remember(location.pathname, "");
}
