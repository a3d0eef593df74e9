// Draws the open chat: each turn with how it ended and what can be done to it, and what is not confirmed yet.
import { isRunning } from "./conversation.js";
import { button, h, textForm } from "./dom.js";
import { drawItem, drawSaid, filesOf, note, repliesIn, textOf } from "./items.js";

// The one form that is open in the log, such as "edit resp_…".
let openForm = "";

export const outputOf = (turn, open) =>
  isRunning(turn) ? (open.stream.outputs.get(turn.id) ?? []) : turn.output;

export function drawLog(view) {
  const { open, act } = view;
  if (!open?.isLoaded) return [];
  const { turns } = open;
  if (!turns.length && !open.outbox)
    return h("div", { className: "welcome" }, h("h2", {}, open.agent), "Say something to begin.");
  return [
    open.listing.hasMore &&
      button("Show earlier", () => act(() => open.listing.extend()), { className: "quiet" }),
    turns.map((turn) => drawTurn(turn, turn === turns.at(-1), view)),
    open.outbox && !open.receipt && drawOutbox(view),
  ];
}

function drawOutbox(view) {
  const { open, act } = view;
  const [first] = open.outbox.input;
  const takeBack = () => {
    if (first.type === "message") view.account.giveBack(first.content);
    open.discard();
  };
  const failure = [
    h("p", { className: "mark" }, `Not confirmed. ${open.failure}`),
    h(
      "div",
      { className: "actions" },
      button("Try again", () => act(() => open.deliver())),
      button("Take back", () => act(takeBack)),
    ),
  ];
  const said = first.type === "message" && drawSaid(first.content, view);
  return h(
    "article",
    { key: "outbox", className: "unconfirmed" },
    said,
    open.failure ? failure : note("Sending…"),
  );
}

function drawTurn(turn, isLast, view) {
  const { open, act } = view;
  const [first] = turn.input;
  const isHeld = open.isBusy || open.pending.some((pause) => pause.needs_reviewer);
  const canReplace = turn.can_undo && !isHeld && turn.input.length === 1 && first.role === "user";
  const drawAll = (items) => items.map((item) => drawItem(item, turn.pauses, view));
  const edit = canReplace && button("Edit", () => act(() => showForm(`edit ${turn.id}`)));
  const input = [drawAll(turn.input), first?.role === "user" && h("div", { className: "actions own" }, edit)];
  return h(
    "article",
    { key: turn.id },
    h("div", { className: "items" }, openForm === `edit ${turn.id}` ? drawEditor(turn, isLast, view) : input),
    h("div", { className: "items" }, drawAll(outputOf(turn, open))),
    drawEnding(turn),
    turn.ran && !isRunning(turn) && drawActions(turn, canReplace && isLast, view),
    drawComment(turn, view),
  );
}

const needsConsent = (turn) => turn.status === "incomplete" && !turn.incomplete_details;

function drawEnding(turn) {
  if (isRunning(turn))
    return h("p", { className: "working" }, turn.status === "queued" ? "Queued" : "Working");
  if (turn.status === "completed") return null;
  const cut = repliesIn(turn.output).some(Boolean) ? " This answer was cut off." : "";
  const effects = turn.has_effects ? " A tool had already started." : "";
  const endings = {
    cancelled: `Stopped.${cut}${effects}`,
    failed: `${turn.error?.message}${cut}${effects}`,
    incomplete: `This answer was cut off by ${turn.incomplete_details?.reason === "content_filter" ? "a content filter" : "its length limit"}.`,
  };
  return h(
    "p",
    { className: "mark" },
    needsConsent(turn) ? "Give access first, and then try again." : endings[turn.status],
  );
}

function drawActions(turn, canRepeat, { open, act }) {
  const isKept = turn.status === "completed" || turn.incomplete_details;
  const reply = repliesIn(turn.output).join("\n\n");
  const thumb = (rating) => {
    const isGiven = turn.feedback?.rating === rating;
    const rate = async () => {
      await open.rate(turn, !isGiven && rating, turn.feedback?.comment);
      openForm = isGiven ? "" : `comment ${turn.id}`;
    };
    const name = `Thumbs ${rating}`;
    return button("", () => act(rate), {
      key: rating,
      className: `thumb ${rating}`,
      ariaLabel: name,
      title: name,
      ariaPressed: String(isGiven),
    });
  };
  const repeat = () => act(() => replace(open, turn, turn.input[0].content));
  return h(
    "div",
    { className: "actions" },
    thumb("up"),
    thumb("down"),
    reply && button("Copy", () => act(() => navigator.clipboard.writeText(reply))),
    canRepeat && button(isKept ? "Regenerate" : "Try again", repeat),
  );
}

async function replace(open, turn, content) {
  const replaced = open.turns.slice(open.turns.findIndex((one) => one.id === turn.id));
  // A workflow acts on an answer in steps that are not recorded as tools.
  const hasActed = (one) => one.has_effects || one.pauses.some((pause) => pause.status === "answered");
  const warning =
    "The agent has run a tool or acted on an answer. That is not undone, and it may do so again. Go on?";
  if (replaced.some(hasActed) && !confirm(warning)) return;
  await open.replace(turn, content);
  openForm = "";
}

// Returns what is to get the focus once it is drawn.
function showForm(name) {
  openForm = name;
  return { focus: name ? "#log form textarea" : "#message" };
}

function drawEditor(turn, isLast, { open, act }) {
  const { content } = turn.input[0];
  const files = filesOf(content);
  const save = (text) =>
    act(() => replace(open, turn, [...(text.trim() ? [{ type: "input_text", text }] : []), ...files]));
  const cancel = () => act(() => showForm(""));
  return textForm(
    { className: "card", onkeydown: (event) => event.key === "Escape" && !event.isComposing && cancel() },
    { ariaLabel: "New text", value: textOf(content), required: !files.length },
    save,
    h("small", {}, isLast ? "" : "This also replaces all that follows."),
    button("Cancel", cancel),
    h("button", { className: "primary" }, "Save"),
  );
}

function drawComment(turn, { open, act }) {
  const { rating, comment } = turn.feedback ?? {};
  if (!rating || openForm !== `comment ${turn.id}`) return comment && note(`Your comment: ${comment}`);
  const save = (text) => act(() => open.rate(turn, rating, text).then(() => showForm("")));
  return textForm(
    { className: "card" },
    { ariaLabel: "Comment", placeholder: "Add a comment, if you like", value: comment ?? "" },
    save,
    h("small", {}, "Your rating is saved."),
    button("Skip", () => act(() => showForm(""))),
    h("button", { className: "primary" }, "Save comment"),
  );
}
