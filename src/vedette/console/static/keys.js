// Shortcuts, each of which stands for a control with `data-key`, and the keys that are typed while a page loads.
import { FIELD, all, loading, one } from "./console.js";

const PAUSE_MS = 1000; // between two keys, to end a burst of typing
const typed = []; // while a page was loading
let ignoredAt = -Infinity; // the last key of a burst that has nowhere to go

// The rest of a name must not act as shortcuts, so keys are ignored until Enter or a pause.
function dropTyped(underWay = typed.length > 0) {
  if (underWay && typed.at(-1) !== "Enter") ignoredAt = performance.now();
  typed.length = 0;
}

function replayTyped() {
  while (typed.length && !loading) {
    const key = typed.shift();
    const target = document.activeElement;
    if (!target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }))) continue;
    if (key === "Enter" && target.matches("a")) target.click();
    if (!target.matches(FIELD) || !target.setRangeText) continue;
    const { selectionStart: start, selectionEnd: end } = target;
    if (key === "Enter" && target.matches("input")) target.form.requestSubmit();
    else if (key === "Backspace") target.setRangeText("", Math.max(Math.min(start, end - 1), 0), end, "end");
    else if ([...key].length === 1) target.setRangeText(key, start, end, "end");
  }
}

// Before any other listener sees the key.
function holdKey(event) {
  const command = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const wanted = [...event.key].length === 1 || ["Enter", "Backspace", "Escape"].includes(event.key);
  if (command || !wanted || !(loading || event.timeStamp - ignoredAt < PAUSE_MS)) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  if (!loading) ignoredAt = event.key === "Enter" ? -Infinity : event.timeStamp;
  else if (!event.repeat) typed.push(event.key);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || one("dialog[open]")) return;
  if (event.target.matches(FIELD)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.key.toLowerCase();
  const step = { j: 1, k: -1 }[key];
  const rows = all("[data-row]");
  const control = all("[data-key]:not(:disabled)").find((it) => it.dataset.key.toLowerCase() === key);
  if (step) {
    rows[Math.max(rows.findIndex((row) => row.contains(document.activeElement)) + step, 0)]?.focus();
  } else if (control && !event.repeat) {
    event.preventDefault();
    const unseen = !event.isTrusted && key !== "u" && control.matches("button"); // an answer to a page not yet shown
    if (control.matches("[data-ignore]")) dropTyped(true);
    else if (control.matches(FIELD)) control.focus();
    else if (!unseen) control.click();
  }
}

function listKeys() {
  const names = new Map(one("[data-row]") ? [["J", "Next row"], ["K", "Previous row"], ["Enter", "Open the row"]] : []);
  for (const control of [...all("main [data-key]:not([data-ignore]), .toast [data-key], #find [data-key]"), ...all("#tabs a")]) {
    const copy = control.cloneNode(true);
    copy.querySelectorAll("kbd, .count").forEach((part) => part.remove());
    const { key } = control.dataset;
    const name = control.ariaLabel || copy.textContent.trim() || control.labels?.[0]?.textContent || control.placeholder;
    names.set(key === "Escape" ? "Esc" : key.toUpperCase(), name);
  }
  const element = (tag, ...children) => {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  };
  one("#keys ul").replaceChildren(...[...names].map(([key, name]) => element("li", element("kbd", key), name)));
  one("#keys").showModal();
}

if (one("#tabs")) {
  addEventListener("keydown", holdKey, { capture: true });
  addEventListener("keydown", onKey);
  one("[data-help]").addEventListener("click", listKeys);
  document.addEventListener("vedette:loaded", replayTyped);
  document.addEventListener("vedette:refused", () => dropTyped());
}
