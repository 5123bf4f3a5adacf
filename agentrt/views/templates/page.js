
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

async function update(evenIfUnchanged) {
  const url = new URL(location);
  if (!evenIfUnchanged) url.searchParams.set("unless", main.dataset.version);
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
  noticeArrivals();
  document.title = page.title;
  const [anchor, top] = places.find(([element]) => element.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
  loading = undefined;
  await fillOpen();
}

// One at a time, or an older page could arrive last. Every page drawn after `first` was asked for after it.
let updating = Promise.resolve();
function refresh(first) {
  const next = () => {
    first?.();
    return main.dataset.version && update(Boolean(first));
  };
  return (updating = updating.then(next, next));
}

if (main.dataset.version) {
  const pause = () => (document.hidden ? 5000 : "busy" in main.dataset ? 200 : 1000);
  const again = () => setTimeout(() => refresh().finally(again), pause());
  again();
}

main.querySelectorAll(".card").forEach(showLostAnswer);
restoreDraft();
