// Keys, tips, answers and live updates. Every page works without this script.
//
// Forms, and the links that keys follow, change the page in place: a browser loses the keys that are typed while it
// loads a document. So a page's own script listens on `document`, where "vedette:updated" follows each change.
"use strict";

const POLL_MS = 2000;
const POLL_TIMEOUT_MS = 20000;
const SELECTION_MS = 10000; // how long selected text may hold back an update of its part
const PAUSE_MS = 1000; // between two keys, to end a burst of typing
const CONFLICT = 409; // a refusal because the page is out of date
const STEPS = ["token", "did", "after", "rest", "halves"];
const FIELD = "input:not([type=checkbox], [type=radio]), select, textarea";
const root = document.body.dataset.root;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// Which page an address is of: without the steps that led to it.
function place(address = location) {
  const { pathname, searchParams } = new URL(address);
  const kept = [...searchParams].filter(([name, value]) => value && !STEPS.includes(name));
  return `${pathname}?${new URLSearchParams(kept.sort())}`;
}

// Changing the page

let loading = false;
let shownPlace;
let shownParts; // each live part as the server last sent it
const scrolls = new Map();
let opened; // the places of the row that was last opened, and of its list

async function fetchPage(address, options) {
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const unframed = page.getElementById("tabs") ? null : page.body; // such as the server's own "Content Too Large"
  return { response, page, problem: page.querySelector("[data-problem]") ?? unframed };
}

// Without the token, and without the mark of an action that has been reported.
function tidied(given) {
  const address = new URL(given);
  const step = one("[name=after]")?.value;
  if (step) {
    address.searchParams.set("after", step);
    sessionStorage.setItem(root, step); // so that this tab can still undo when it comes back to the queue
  }
  for (const [name, value] of [...address.searchParams]) {
    if (name === "token" || name === "did" || !value) address.searchParams.delete(name, value);
  }
  if (!address.pathname.startsWith(root)) address.pathname = root + address.pathname;
  return address;
}

function noteShown() {
  shownPlace = place();
  shownParts = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));
}

function addToHead(tag, properties) {
  return new Promise((done) => {
    document.head.append(Object.assign(document.createElement(tag), properties, { onload: done, onerror: done }));
  });
}

// Back in a list, J and K go on from the row that was last open.
function returnToRow(left) {
  if (opened?.list !== place() || left === opened.list) return;
  const rows = all("a[data-row]");
  (rows.find((row) => place(row) === left) ?? rows.find((row) => place(row) === opened.row))?.focus();
}

async function show(page, address, sent) {
  const sheets = (from) => [...from.querySelectorAll("link[rel=stylesheet]")];
  const scripts = [...page.scripts].filter(({ src }) => src && !all("script").some((it) => it.src === src));
  const unused = sheets(document).filter(({ href }) => !sheets(page).some((it) => it.href === href));
  const missing = sheets(page).filter(({ href }) => !sheets(document).some((it) => it.href === href));
  await Promise.all([
    ...missing.map(({ href }) => addToHead("link", { rel: "stylesheet", href })),
    ...scripts.map(({ src }) => addToHead("script", { src, async: false })),
  ]);
  unused.forEach((sheet) => sheet.remove());
  scrolls.set(shownPlace, scrollY);
  const left = shownPlace;
  const moved = address && place(address) !== left;
  if (sent && !moved) {
    for (const text of all("main textarea")) if (text.form !== sent) carry(text, page);
  }
  for (const id of ["tabs", "main"]) document.getElementById(id).replaceWith(page.getElementById(id));
  one("#notice").replaceChildren(...page.getElementById("notice").children);
  one("main").focus({ preventScroll: true });
  one(".tip").hidden = true;
  document.title = page.title;
  if (address) history[moved ? "pushState" : "replaceState"](null, "", tidied(address));
  scrollTo(0, moved ? 0 : (scrolls.get(place()) ?? 0));
  returnToRow(left);
  noteShown();
  document.dispatchEvent(new Event("vedette:updated"));
}

function refuse(words) {
  const toast = one("#refusal").content.firstElementChild.cloneNode(true);
  toast.firstElementChild.textContent = words;
  one("#notice").replaceChildren(toast);
  return false;
}

// Runs a step that gives false if it was refused. Keys wait for it.
async function load(step) {
  if (loading) return;
  loading = true;
  document.body.ariaBusy = "true";
  const done = await step().catch(() => refuse("The console does not answer. Is it still running?"));
  loading = false;
  document.body.ariaBusy = null;
  if (done === false) dropTyped();
  else replayTyped();
}

async function visit(address, remember = true) {
  const { response, page, problem } = await fetchPage(address);
  if (!page.getElementById("tabs")) return refuse(problem.textContent);
  await show(page, remember && response.url);
}

async function send(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  const address = submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? location;
  const { response, page, problem } = await fetchPage(address, { method: "POST", body });
  if (!problem) return show(page, response.redirected && response.url, form);
  if (response.status === CONFLICT) await visit(location, false);
  document.activeElement.select?.();
  return refuse(problem.textContent);
}

function onSubmit(event) {
  const { target: form, submitter } = event;
  const method = submitter?.getAttribute("formmethod") ?? form.getAttribute("method");
  if (method !== "post" || event.defaultPrevented) return;
  event.preventDefault();
  load(() => send(form, submitter));
}

async function onClick(event) {
  const { target } = event;
  const link = target.closest("a[href]");
  if (link?.pathname === `${root}/label` && sessionStorage.getItem(root)) link.search = `after=${sessionStorage.getItem(root)}`;
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey || event.defaultPrevented);
  if (plain && one("#tabs") && link?.matches(":is([data-key], [data-row]):not([download], [href^='#'], svg *)")) {
    event.preventDefault();
    if (link.matches("[data-row]")) opened = { list: place(), row: place(link) };
    load(() => visit(link.href));
  }
  if (target.closest("[data-back]")) history.back();
  if (target.closest("[data-dismiss]")) one("#notice").replaceChildren();
  if (target.closest("[data-help]")) listKeys();
  if (target.matches("[data-export]")) target.search = new URLSearchParams(new FormData(one(".filters")));
  if (target.matches("[data-copy]")) {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
    target.textContent = "Copied";
  }
}

// Keys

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

function onPoint(event) {
  const tip = one(".tip");
  const subject = event.pointerType === "mouse" && event.target.closest("[data-tip]");
  tip.hidden = !subject;
  if (!subject) return;
  tip.textContent = subject.getAttribute("aria-label");
  const below = event.clientY + 18;
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 12}px`;
}

// Live updates

const heldSince = new Map(); // by the id of a part with selected text

function isHeld(part) {
  if (getSelection().isCollapsed || !getSelection().containsNode(part, true)) {
    heldSince.delete(part.id);
    return false;
  }
  if (!heldSince.has(part.id)) heldSince.set(part.id, Date.now());
  return Date.now() - heldSince.get(part.id) < SELECTION_MS;
}

// The element of `update` that stands for this one.
function twin(element, update) {
  const names = ["id", "href", "name", "data-key", ...(element.matches(FIELD) ? [] : ["value"])];
  const tests = names.filter((name) => element.hasAttribute(name)).map((name) => `[${name}="${CSS.escape(element.getAttribute(name))}"]`);
  return tests.length ? update.querySelector(element.id ? tests[0] : element.localName + tests.join("")) : null;
}

// Keeps what has been typed, ticked or opened.
function carry(old, update) {
  const fresh = twin(old, update) ?? {};
  if (old.value !== old.defaultValue) fresh.value = old.value;
  if (old.checked !== old.defaultChecked) fresh.checked = old.checked;
  if (old.open) fresh.open = true;
}

function replacePart(part, update) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  for (const old of part.querySelectorAll("input:not([type=hidden]), textarea, details")) carry(old, update);
  part.replaceWith(update);
  const successor = focused && twin(focused, update);
  successor?.focus({ preventScroll: true });
  if (successor && Number.isInteger(focused.selectionStart)) successor.setSelectionRange(focused.selectionStart, focused.selectionEnd);
}

// Replaces the live parts that have changed on the server. Gives false if one has to wait.
async function refresh(signal) {
  const parts = shownParts;
  const { page, problem } = await fetchPage(location, { signal });
  if (loading || parts !== shownParts) return false;
  if (problem && !one("[data-problem]")) throw new Error(problem.textContent);
  const changed = all("[data-live]").filter(({ id }) => page.getElementById(id) && page.getElementById(id).innerHTML !== parts.get(id));
  const free = changed.filter((part) => !isHeld(part));
  for (const part of free) {
    const update = page.getElementById(part.id);
    parts.set(part.id, update.innerHTML);
    heldSince.delete(part.id);
    replacePart(part, update);
  }
  if (free.length) document.dispatchEvent(new Event("vedette:updated"));
  return free.length === changed.length;
}

async function poll(last) {
  try {
    if (!document.hidden && !loading) {
      const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
      const response = await fetch(`${root}/revision`, { signal });
      if (!response.ok) throw new Error("The console has been restarted, or cannot read its files.");
      const revision = await response.text();
      if (revision !== last && (await refresh(signal))) last = revision;
      one(".offline").hidden = true;
    }
  } catch (error) {
    Object.assign(one(".offline"), { hidden: false, title: error.message });
  }
  setTimeout(poll, POLL_MS, last);
}

addEventListener("click", onClick);
if (one("#tabs")) {
  history.replaceState(null, "", tidied(location));
  noteShown();
  addEventListener("keydown", holdKey, { capture: true });
  addEventListener("keydown", onKey);
  addEventListener("submit", onSubmit);
  addEventListener("pointermove", onPoint);
  addEventListener("popstate", () => place() !== shownPlace && load(() => visit(location, false)));
  setTimeout(poll, POLL_MS);
}
