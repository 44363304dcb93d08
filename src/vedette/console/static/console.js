// Answers, links and tips. Every page works without this script, as without keys.js and live.js.
//
// Forms, and the links that keys follow, change the page in place: a browser loses the keys that are typed while it
// loads a document. So a page's own script listens on `document`, where "vedette:updated" follows each change.

const CONFLICT = 409; // a refusal because the page is out of date
const STEPS = ["token", "did", "after", "rest", "halves"];
export const FIELD = "input:not([type=checkbox], [type=radio]), select, textarea";
export const root = document.body.dataset.root;
export const one = (selector) => document.querySelector(selector);
export const all = (selector) => [...document.querySelectorAll(selector)];

// Which page an address is of: without the steps that led to it.
function place(address = location) {
  const { pathname, searchParams } = new URL(address);
  const kept = [...searchParams].filter(([name, value]) => value && !STEPS.includes(name));
  return `${pathname}?${new URLSearchParams(kept.sort())}`;
}

export let loading = false;
let shownPlace;
export let shownParts; // each live part as the server last sent it
const scrolls = new Map();
let opened; // the places of the row that was last opened, and of its list

export async function fetchPage(address, options) {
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

// The element of `update` that stands for this one.
export function twin(element, update) {
  const names = ["id", "href", "name", "data-key", ...(element.matches(FIELD) ? [] : ["value"])];
  const tests = names.filter((name) => element.hasAttribute(name)).map((name) => `[${name}="${CSS.escape(element.getAttribute(name))}"]`);
  return tests.length ? update.querySelector(element.id ? tests[0] : element.localName + tests.join("")) : null;
}

// Keeps what has been typed, ticked or opened.
export function carry(old, update) {
  const fresh = twin(old, update) ?? {};
  if (old.value !== old.defaultValue) fresh.value = old.value;
  if (old.checked !== old.defaultChecked) fresh.checked = old.checked;
  if (old.open) fresh.open = true;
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

// After an answer, `keeps` says of each text area whether what was typed there has yet to be saved.
async function show(page, address, keeps) {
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
  if (keeps && !moved) for (const text of all("main textarea").filter(keeps)) carry(text, page);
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
  document.dispatchEvent(new Event(done === false ? "vedette:refused" : "vedette:loaded"));
}

async function visit(address, remember = true, keeps = null) {
  const { response, page, problem } = await fetchPage(address);
  if (!page.getElementById("tabs")) return refuse(problem.textContent);
  await show(page, remember && response.url, keeps);
}

async function send(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  const address = submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? location;
  const { response, page, problem } = await fetchPage(address, { method: "POST", body });
  if (!problem) return show(page, response.redirected && response.url, (text) => text.form !== form);
  if (response.status === CONFLICT) await visit(location, false, () => true);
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
  if (target.matches("[data-export]")) target.search = new URLSearchParams(new FormData(one(".filters")));
  if (target.matches("[data-copy]")) {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
    target.textContent = "Copied";
  }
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

addEventListener("click", onClick);
if (one("#tabs")) {
  history.replaceState(null, "", tidied(location));
  noteShown();
  addEventListener("submit", onSubmit);
  addEventListener("pointermove", onPoint);
  addEventListener("popstate", () => place() !== shownPlace && load(() => visit(location, false)));
}
