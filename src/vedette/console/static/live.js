// Keeps the parts of a page that have `data-live` up to date.
import { all, carry, fetchPage, loading, one, root, shownParts, twin } from "./console.js";

const POLL_MS = 2000;
const SOON_MS = 250; // between polls while a part of the page says that it is [data-reading]
const POLL_TIMEOUT_MS = 20000;
const SELECTION_MS = 10000; // how long selected text may hold back an update of its part
const heldSince = new Map(); // by the id of a part with selected text

function isHeld(part) {
  if (getSelection().isCollapsed || !getSelection().containsNode(part, true)) {
    heldSince.delete(part.id);
    return false;
  }
  if (!heldSince.has(part.id)) heldSince.set(part.id, Date.now());
  return Date.now() - heldSince.get(part.id) < SELECTION_MS;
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

async function poll(last, due) {
  if (performance.now() < due && !one("[data-reading]")) return setTimeout(poll, SOON_MS, last, due);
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
  setTimeout(poll, SOON_MS, last, performance.now() + POLL_MS);
}

if (one("#tabs")) setTimeout(poll, SOON_MS, null, performance.now() + POLL_MS);
