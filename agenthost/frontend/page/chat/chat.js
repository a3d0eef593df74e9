// The page. It draws what the host has recorded, and reads that again whenever it may have changed.
import { Account } from "./account.js";
import { connectComposer, drawComposer, giveBack } from "./composer.js";
import { draw, h, ui } from "./dom.js";
import { repliesIn } from "./items.js";
import { drawPauses } from "./pauses.js";
import { connectSidebar, drawSidebar } from "./sidebar.js";
import { drawLog, outputOf } from "./turns.js";

const POLL_MILLISECONDS = 1500;
const USER = "agenthost.user";
let account, linked;
// Why the user's last action failed.
let problem = "";
let isDrawDue = false;
let isRendering = false;

const current = () => ({ account, open: account.open, act });
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// Runs what the user asked for, and shows what went wrong. The action may return where the focus is to go.
async function act(action) {
  const actor = account;
  let result;
  problem = "";
  try {
    result = action();
    drawPage();
    result = await result;
  } catch (error) {
    if (actor === account) problem = error.message;
  }
  drawPage();
  if (result?.focus) document.querySelector(result.focus)?.focus();
}

function changed(whose) {
  if (whose !== account || isDrawDue) return;
  isDrawDue = true;
  setTimeout(drawPage, 20);
}

// An element that moves keeps the focus. One that is gone hands it to the message box.
function keepingFocus(change) {
  const focused = document.activeElement;
  change();
  if (focused === document.body) return;
  // On a phone, that would bring up the keyboard.
  const heir =
    focused === ui.older ? ui.chats.lastChild : matchMedia("(pointer: coarse)").matches ? null : ui.message;
  const next = focused.checkVisibility() ? focused : heir;
  if (next !== document.activeElement) next?.focus({ preventScroll: true });
}

function drawPage() {
  isDrawDue = false;
  const view = current();
  const { open } = view;
  keepingFocus(() => {
    drawComposer(view);
    drawSidebar(view);
    draw(
      ui.agent,
      [...new Set([...account.agents, open?.agent])].map((name) => name && h("option", { key: name }, name)),
    );
    if (open && ui.agent.value !== open.agent) ui.agent.value = open.agent;
    ui.delete.hidden = !open?.turns.length && !account.history.rows.some((chat) => chat.id === open?.id);
    draw(ui.log, drawLog(view));
    draw(ui.pending, drawPauses(view));
    draw(ui.problem, problem || open?.notice || (account.outage && `${account.outage} Trying again…`));
  });
  ui.log.ariaBusy = String(Boolean(open?.running));
  ui.user.readOnly = Boolean(account.host.knownAs);
  if (ui.user.readOnly) ui.user.value = account.host.knownAs;
  if (open) rememberOpen(open);
  renderReplies();
}

const repliesOf = (open) =>
  (open?.turns ?? []).flatMap((turn) => repliesIn([...turn.input, ...outputOf(turn, open)]));

// One request at a time, and further apart as a reply grows, since each renders all of it.
async function renderReplies() {
  const { markdown, open } = account;
  const texts = repliesOf(open);
  if (isRendering || !markdown.missing(texts).length) return;
  isRendering = true;
  const isRendered = await markdown.prepare(texts);
  drawPage();
  await pause(isRendered ? (open.running ? 80 + texts.at(-1).length / 50 : 0) : POLL_MILLISECONDS);
  isRendering = false;
  renderReplies();
}

function rememberOpen({ id, agent, isNew }) {
  account.stored.open = { id, agent, isNew };
  account.save();
  // Each chat is a step for the Back button. An empty one gives way to what comes of it.
  const before = history.state;
  const isSame = before?.id === id && before.agent === agent;
  if (isSame && before.isNew === isNew) return;
  const url = location.pathname + location.search + (isNew ? "" : `#${agent}/${id}`);
  const isStep = before && !isSame && !(before.isNew && isNew);
  history[isStep ? "pushState" : "replaceState"]({ id, agent, isNew }, "", url);
}

function chatInUrl() {
  const [, agent, id] = location.hash.match(/^#([^/]+)\/([\w-]+)$/) ?? [];
  return id && { agent, id };
}

function signIn(user) {
  account?.close();
  ui.user.value = user;
  ui.message.value = "";
  // A new tab starts with the latest name, and then keeps its own.
  for (const storage of [localStorage, sessionStorage]) storage.setItem(USER, user);
  account = new Account(user, {
    changed,
    giveBack: (whose, content) => whose === account && giveBack(whose, content),
  });
  act(() => account.refresh(null, linked));
}

async function watch() {
  await pause(POLL_MILLISECONDS);
  const { open, history, outage } = account;
  const isElsewhere = (chat) =>
    chat.id !== open?.id &&
    (chat.running_response_id || chat.pending_approvals.some((item) => item.needs_reviewer));
  if (!document.hidden || open?.isBusy) {
    if (outage || history.rows.some(isElsewhere)) await account.refresh(null, linked);
    else if (open?.isUnsettled) await account.refresh(open);
  }
  watch();
}

connectComposer(current);
connectSidebar(current);
ui.agent.onchange = () => act(() => account.showNew(ui.agent.value));
ui.delete.onclick = () => confirm("Delete this chat and its files for good?") && act(() => account.deleteOpen());
ui.user.onchange = () => {
  const name = ui.user.value.trim();
  if (!name || name === account.host.user) return void (ui.user.value = account.host.user);
  linked = undefined;
  signIn(name);
};
addEventListener("focus", () => account.refresh(null, linked));
addEventListener("popstate", () => {
  linked = history.state ?? chatInUrl();
  if (linked && account.open) act(() => (account.show(linked), account.refresh()));
});
linked = chatInUrl();
const typed = ui.message.value;
signIn(sessionStorage.getItem(USER) ?? localStorage.getItem(USER) ?? "alice");
giveBack(account, typed);
watch();
