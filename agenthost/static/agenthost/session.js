// A reader who has scrolled away from the turn that the page opened at comes back from a reveal to the one in view.
document.addEventListener("click", (event) => {
  const link = event.target.closest("#reveal");
  if (!link) return;
  const box = (element) => element.getBoundingClientRect();
  const edge = box(link.closest("header")).bottom;
  const turns = [...document.querySelectorAll("article.ah-turn")];
  const seen = turns.filter((turn) => box(turn).bottom > edge && box(turn).top < innerHeight);
  const turn = seen.find((one) => one.autofocus) ?? seen.find((one) => box(one).top >= edge) ?? seen[0];
  if (turn) link.search = turn.id.replace("-", "=");
});

// The focus alone would put a tall turn's middle in view, and not its start.
document.addEventListener(
  "focusin",
  ({ target }) => {
    if (!target.matches("article[autofocus]")) return;
    requestAnimationFrame(() => {
      const { top, bottom } = target.getBoundingClientRect();
      if (top < parseFloat(getComputedStyle(target).scrollMarginTop) || bottom > innerHeight) target.scrollIntoView();
    });
  },
  { once: true },
);
