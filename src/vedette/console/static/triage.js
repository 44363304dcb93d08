// Ticking incidents in a list, and saving a note from the keyboard.
"use strict";
{
  const boxes = () => [...document.querySelectorAll(".incident .tick input")];

  function showCount() {
    const every = document.getElementById("tick-all");
    if (!every) return;
    const count = boxes().filter((box) => box.checked).length;
    every.checked = count > 0 && count === boxes().length;
    every.indeterminate = count > 0 && !every.checked;
    document.querySelector("[data-ticked]").textContent = count ? `${count} ticked` : "Tick all";
  }

  document.addEventListener("change", ({ target }) => {
    if (target.id === "tick-all") boxes().forEach((box) => (box.checked = target.checked));
    showCount();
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
  document.addEventListener("vedette:updated", showCount);
}
