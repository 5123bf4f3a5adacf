
// The cards of what a run asks. There is one for each question, and it keeps its place and at least
// its size, so that no other slides under the pointer.

const PAUSE_AFTER_CHANGE = 1000; // ms in which a click was meant for what the card showed before

// These keep text for this tab, so that it outlasts a reload. Where a browser forbids that, it lasts for this page.
const remembered = new Map();

function remember(name, text) {
  remembered.set(name, text);
  try {
    if (text) sessionStorage.setItem(name, text);
    else sessionStorage.removeItem(name);
  } catch {}
}

function recall(name) {
  try {
    return remembered.get(name) ?? sessionStorage.getItem(name);
  } catch {}
}

function keepCards(cards, fresh) {
  const twins = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const card of cards.children) {
    const twin = twins.get(card.id);
    twins.delete(card.id);
    if (card.querySelector("form")?.busy) continue; // it is not yet known whose answer counts
    // An answer can be given and taken back between two updates, and leave the question as it was.
    const isAskedAgain = card.answer?.fate === "taken" && twin?.querySelector("form");
    if (card.dataset.shown !== (twin?.dataset.shown ?? "") || isAskedAgain) redraw(card, twin);
    else if (twin) morph(card.querySelector("h2"), twin.querySelector("h2"));
  }
  cards.append(...twins.values());
}

// Show the card as `twin` has it, or as over if there is none. What the reader typed is not lost.
function redraw(card, twin) {
  const [wasAnswered, hadFocus] = [card.querySelector(".verdict"), card.contains(document.activeElement)];
  const [hadForm, before] = [card.querySelector("form"), card.querySelector("pre")?.textContent];
  if (hadForm) card.typed = [...card.querySelectorAll("textarea")].filter((box) => box.value !== box.defaultValue);
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  card.dataset.shown = twin?.dataset.shown ?? "";
  card.hidden &&= !twin || twin.hidden;
  card.className = twin?.className ?? "notice card answered";
  if (twin) {
    card.replaceChildren(...twin.childNodes);
  } else {
    card.querySelectorAll("form, .verdict, .aside").forEach((part) => part.remove());
    add(card, "p", "This no longer waits.");
  }
  if (card.querySelector("form")) {
    const isSame = before === card.querySelector("pre")?.textContent;
    askAgain(card, wasAnswered || card.answer?.fate === "taken", isSame);
  } else if (hadForm && card.answer?.fate !== "taken") {
    remember(card.id, lostAnswer(card));
  }
  showLostAnswer(card);
  const news = card.querySelector(".aside") ?? card.querySelector(".verdict") ?? card.lastElementChild;
  if (hadFocus) Object.assign(news, { tabIndex: -1 }).focus({ preventScroll: true });
}

function askAgain(card, wasAnswered, isSame) {
  const form = card.querySelector("form");
  for (const { name, value } of card.typed ?? []) {
    const box = form.elements[name];
    if (!box) continue;
    box.value = value;
    box.closest("details")?.setAttribute("open", "");
  }
  card.answer = undefined;
  remember(card.id, "");
  if (isSame && !wasAnswered) return;
  aside(card, wasAnswered ? "The answer did not hold, so this is asked again." : "This has changed. Read it again before you answer.");
  const disable = (disabled) => form.querySelectorAll("button").forEach((button) => (button.disabled = disabled));
  disable(true);
  setTimeout(disable, PAUSE_AFTER_CHANGE, false);
}

// Say what the reader had pressed or typed on a card that was settled without it, if anything.
function lostAnswer(card) {
  const typed = card.typed.map(({ name, value }) => (name === "text" ? value : `${name.replace("argument:", "")} = ${value}`));
  const yours = [card.answer?.button, ...typed].filter(Boolean).join(", ");
  if (!yours) return "";
  if (card.answer?.fate === "unknown") return `The server did not confirm your answer, so compare it with the above: ${yours}`;
  return `Yours was not used, as this ${card.querySelector(".verdict") ? "was answered elsewhere" : "no longer waits"}: ${yours}`;
}

function showLostAnswer(card) {
  const text = recall(card.id);
  if (!text || card.querySelector("form")) return;
  card.hidden = false;
  card.append(aside(card, text));
}

function aside(card, text) {
  const line = Object.assign(add(card, "p", text), { className: "aside", role: "alert", dir: "auto" });
  card.querySelector("h2").after(line);
  return line;
}
