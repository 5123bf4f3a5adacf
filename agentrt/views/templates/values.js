"use strict";
// Shows stored requests, results and states. Stored text only ever reaches the page through textContent.
let stored;

// JSON.parse rounds long numbers, and moves keys that look like numbers. So keys get a prefix, and
// a number stays the text that it was stored as.
const KEY = "_";
class Figure {
  constructor(text) { this.text = text; }
}

function parse(text) {
  const marked = text.replace(/"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|-?\d[\d.eE+-]*/g, (token, inner, colon) =>
    colon ? `"${KEY}${inner}":` : inner === undefined ? `{"#":"${token}"}` : token);
  return JSON.parse(marked, (_, value) => (value?.["#"] ? new Figure(value["#"]) : value));
}

const isObject = (value) => value !== null && typeof value === "object" && !(value instanceof Figure);

// The same as store/unpacking.py.
function expand(value) {
  if (Array.isArray(value)) return value.map(expand);
  if (!isObject(value)) return value;
  const [[tag, inner] = []] = Object.entries(value);
  if (tag === `${KEY}$`) return unpack(stored.values[inner][1]);
  if (tag === `${KEY}$list`) return chain(...inner);
  if (tag === `${KEY}$dict`) return Object.fromEntries(chain(...inner).map(([key, item]) => [KEY + key, item]));
  if (tag === `${KEY}$text`) return chain(...inner).join("");
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expand(item)]));
}

function chain(head, tail) {
  const links = [tail];
  for (; head; head = stored.values[head][0]) links.push(parse(stored.values[head][1]));
  return links.reverse().flat().map(expand);
}

const unpack = (text) => (text === null ? null : expand(parse(text)));
const isFile = (item) => typeof item?._base64 === "string" && /^(image\/(png|jpeg|gif|webp)|application\/pdf)$/.test(item._media_type);

// As JSON without its commas, and with a text of several lines shown as those lines.
function written(value, files, margin = "") {
  const inner = `${margin}  `;
  if (value instanceof Figure) return value.text;
  if (isFile(value)) return files.push(value) && `[${value._name || value._media_type}]`;
  if (typeof value === "string" && value.includes("\n")) return `\n${value}`.replaceAll("\n", `\n${inner}│ `);
  if (!isObject(value)) return JSON.stringify(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const lines = Object.entries(value).map(([key, item]) =>
    inner + (Array.isArray(value) ? "" : `${JSON.stringify(key.slice(KEY.length))}: `) + written(item, files, inner));
  return lines.length ? `${open}\n${lines.join("\n")}\n${margin}${close}` : open + close;
}

function add(parent, tag, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function show(parent, label, value) {
  if (value === "" || value === null) return;
  const [files, isText] = [[], typeof value === "string"];
  add(parent, "h5", label);
  Object.assign(add(parent, "pre", isText ? value : written(value, files)), { tabIndex: 0, dir: isText ? "auto" : "ltr" });
  for (const file of files) showFile(parent, file);
}

function showFile(parent, { _base64, _media_type, _name }) {
  const address = `data:${_media_type};base64,${_base64}`;
  if (_media_type === "application/pdf") Object.assign(add(parent, "a", _name || "PDF"), { href: address, download: "file.pdf" });
  else Object.assign(add(parent, "img", ""), { src: address, alt: _name || "A picture", className: "file" });
}

function parsedOrAsWritten(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

function showMessage(parent, message, label) {
  for (const block of JSON.parse(message._raw || "[]")) show(parent, `${label}: thinking`, block.thinking ?? "");
  show(parent, `${label}: thinking`, message._thinking ?? "");
  for (const result of message._results) show(parent, `Result of ${result._id}`, result._text);
  show(parent, label, message._text);
  for (const file of [...message._results, message].flatMap((part) => part._files ?? []).filter(isFile)) showFile(parent, file);
  for (const call of message._calls) show(parent, `${label}: calls ${call._name}`, parsedOrAsWritten(call._arguments));
}

// What a call or a state holds, in a new element.
function valuesOf({ call, state }) {
  const parent = document.createElement("div");
  if (state) {
    show(parent, "State", unpack(stored.states[state]));
    return parent;
  }
  const [kind, ...packed] = stored.calls[call];
  const [request, result] = packed.map(unpack);
  if (kind !== "model") {
    show(parent, "Arguments", request);
    show(parent, "Result", result);
    return parent;
  }
  const earlier = add(parent, "details", "");
  add(earlier, "summary", "The rest of the request: system prompt, tools and earlier messages");
  show(earlier, "System", request._system);
  show(earlier, "Tools", request._tools.length ? request._tools : "");
  show(earlier, "Output schema", request._schema);
  request._messages.forEach((message, at, all) => {
    showMessage(at < all.length - 1 ? earlier : parent, message, message._role === "user" ? "Sent" : "Model");
  });
  if (result) showMessage(parent, result._message, "Reply");
  return parent;
}
