// The search box, and searches that take more than one answer. Both work without this script.
"use strict";

{
  // The box outlasts the page that it was used on, and would keep the keys.
  let asked = false;
  document.addEventListener("submit", ({ target }) => (asked = target.id === "find"));
  document.addEventListener("input", () => (asked = false));

  function leaveBox() {
    if (!asked || document.querySelector(".toast.refused")) return;
    asked = false;
    document.getElementById("find").reset();
    document.getElementById("find-text").blur();
  }

  // The server stops early so that it always answers quickly. Go on until the page is full or the history ends.
  let searching = false;

  async function searchOn() {
    if (searching) return;
    searching = true;
    for (let link; (link = document.querySelector("#found [data-unfinished]")); ) {
      const found = link.closest("#found");
      const rows = found.querySelector("tbody");
      if (rows.children.length >= link.dataset.unfinished) break;
      found.classList.add("searching");
      const response = await fetch(link.href).catch(() => null);
      const next = response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
      found.classList.remove("searching");
      if (!next) break;
      if (!found.isConnected) continue;
      rows.append(...next.querySelector("#found tbody").children);
      found.querySelector("#found-end").replaceWith(next.getElementById("found-end"));
    }
    searching = false;
  }

  document.addEventListener("vedette:updated", leaveBox);
  document.addEventListener("vedette:updated", searchOn);
  searchOn();
}
