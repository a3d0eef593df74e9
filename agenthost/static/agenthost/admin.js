// Fits each table into its card, so that no column is cut off or has to be scrolled to.
// Only the browser knows how wide a table's content is, so CSS alone cannot choose among these.
const LAYOUTS = ["roomy", "snug", "tight", "stacked"];

function label(table) {
  const titles = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
  for (const row of table.querySelectorAll(":scope > tbody > tr")) {
    [...row.cells].forEach((cell, place) => {
      if (titles[place] && cell.colSpan === 1) cell.dataset.label = titles[place];
      cell.toggleAttribute("data-empty", !cell.textContent.trim() && !cell.querySelector("img, input, svg"));
    });
  }
}

function fit(table) {
  const card = table.parentElement;
  // A layout that is only tried must not shorten the page, which would scroll it.
  card.style.minHeight = `${card.offsetHeight}px`;
  for (const layout of LAYOUTS) {
    table.dataset.layout = layout;
    if (card.scrollWidth <= card.clientWidth) break;
  }
  card.style.minHeight = "";
}

document.addEventListener("DOMContentLoaded", () => {
  for (const table of document.querySelectorAll(".ah-table")) {
    label(table);
    fit(table);
    // In the next frame, since an observer may not resize what it observes. A font that loads resizes it too.
    const observer = new ResizeObserver(() => requestAnimationFrame(() => fit(table)));
    observer.observe(table);
    observer.observe(table.parentElement);
  }
});
