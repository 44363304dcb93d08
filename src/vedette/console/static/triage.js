// Ticking incidents in a list, showing what a verdict on them will cover, and saving a note from the keyboard.
"use strict";
{
  const boxes = () => [...document.querySelectorAll(".incident .tick input")];

  const ASKED_TOGETHER = 10;
  const asked = new WeakSet(); // rows; a live update makes new ones

  async function showCovers() {
    const ticked = boxes().filter((box) => box.checked).map((box) => box.closest(".incident"));
    const rows = ticked.filter((row) => !asked.has(row));
    rows.forEach((row) => asked.add(row));
    while (rows.length) {
      const some = new Map(rows.splice(0, ASKED_TOGETHER).map((row) => [row.id.replace("row-", ""), row]));
      const response = await fetch(`${document.body.dataset.root}/covers?of=${[...some.keys()].join("+")}`).catch(() => null);
      const parts = new DOMParser().parseFromString(response?.ok ? await response.text() : "", "text/html");
      for (const [id, row] of some) {
        const cover = parts.getElementById(`cover-${id}`);
        if (cover) row.querySelector(".what").append(cover);
        else asked.delete(row);
      }
    }
  }

  function showTicked() {
    const every = document.getElementById("tick-all");
    if (!every) return;
    const count = boxes().filter((box) => box.checked).length;
    every.checked = count > 0 && count === boxes().length;
    every.indeterminate = count > 0 && !every.checked;
    document.querySelector("[data-ticked]").textContent = count ? `${count} ticked` : "Tick all";
    showCovers();
  }

  document.addEventListener("change", ({ target }) => {
    if (target.id === "tick-all") boxes().forEach((box) => (box.checked = target.checked));
    showTicked();
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-tick]")) document.activeElement.closest(".incident")?.querySelector(".tick input")?.click();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    if (event.target.matches(".incident-list input")) {
      event.preventDefault(); // or it would press the form's first button
      event.target.closest(".incident")?.querySelector(".opens").click();
    } else if (event.target.matches("#note") && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  });
  document.addEventListener("vedette:updated", showTicked);
}
