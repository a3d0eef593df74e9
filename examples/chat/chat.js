// The page. The host keeps the history, so the browser remembers only the user's name and the open chat.
import { endOf, get, itemsOf, respond, signIn } from "./host.js";
import { drawItem, drawPause, element, note } from "./items.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((found) => [found.id, found]));
let chats = [];
let current;
// The ids of the open chat's approvals that it shows no decision for. Someone else may decide them.
const undecided = new Set();
// What to say of those that ended with no turn to show it: one expired, or its turn did not finish.
const endings = new Map();
const POLL_MILLISECONDS = 2000;

const isCurrent = (chat) => chat.id === current?.id && chat.agent === current?.agent;
// The host lists an approval for a moment after its time is up.
const pausesOf = (chat) => (chat?.pending_approvals ?? []).filter((item) => !endings.has(item.id));

// Runs one action at a time, and shows what went wrong.
async function busy(action) {
  ui.problem.replaceChildren();
  ui.sidebar.disabled = ui.pending.disabled = ui.send.disabled = true;
  try {
    await action();
  } catch (error) {
    ui.problem.append(error.message);
  }
  ui.sidebar.disabled = ui.pending.disabled = ui.send.disabled = false;
}

async function start() {
  sessionStorage.user = ui.user.value;
  signIn(ui.user.value);
  chats = [];
  undecided.clear();
  ui.log.replaceChildren();
  drawChats();
  const agents = await get("/models");
  ui.agent.replaceChildren(...agents.data.map(({ id }) => new Option(id)));
  current = JSON.parse(sessionStorage.chat ?? "null");
  await loadChats();
  await openChat(chats.find(isCurrent));
}

// Without a chat, starts a new one. Its id comes into being on the host with its first turn.
async function openChat(chat) {
  current = { id: chat?.id ?? crypto.randomUUID(), agent: chat?.agent ?? ui.agent.value };
  sessionStorage.chat = JSON.stringify(current);
  ui.agent.value = current.agent;
  undecided.clear();
  ui.log.replaceChildren();
  drawChats();
  if (chat) await loadItems();
  ui.message.focus();
}

async function loadItems() {
  const items = [];
  for await (const item of itemsOf(current)) items.push(item);
  items.forEach(track);
  const ending = ({ id }) => (undecided.has(id) && endings.has(id) ? [note(endings.get(id))] : []);
  ui.log.replaceChildren(...items.flatMap((item) => [drawItem(item), ...ending(item)]));
}

function track(item) {
  if (item.type === "mcp_approval_request") undecided.add(item.id);
  if (item.type === "mcp_approval_response") undecided.delete(item.approval_request_id);
}

// Shows what a reviewer's decision, or the lack of one, has led to.
async function watch() {
  for (const id of document.hidden ? [] : [...undecided].filter((one) => !endings.has(one))) {
    // Any failure but a 404 is tried again in the next round.
    const end = await endOf(id).catch((error) => void (error.status === 404 && undecided.delete(id)));
    if (end && undecided.has(id) && !ui.send.disabled) await busy(() => showEnd(end));
  }
  setTimeout(watch, POLL_MILLISECONDS);
}

async function showEnd({ approval, response }) {
  const problem = response ? problemWith(response) : approval.status === "approved" && "It did not run.";
  endings.set(approval.id, `The request to run ${approval.tool}: ${approval.status}. ${problem || ""}`);
  await loadChats();
  await loadItems();
}

async function loadChats(after) {
  const page = await get("/conversations", after ? { after: `${after.agent}:${after.id}` } : {});
  chats = [...(after ? chats : []), ...page.data];
  ui.older.hidden = !page.has_more;
  drawChats();
}

function drawChats() {
  ui.chats.replaceChildren(
    ...chats.map((chat) => {
      const whom = pausesOf(chat).every((item) => item.needs_reviewer) ? "a reviewer" : "you";
      const about = `${chat.agent ?? "new"}${pausesOf(chat).length ? ` · waiting for ${whom}` : ""}`;
      const properties = { ariaCurrent: isCurrent(chat), onclick: () => busy(() => openChat(chat)) };
      return element("button", properties, chat.preview || "Untitled", element("small", {}, about));
    }),
  );
  drawPauses(pausesOf(chats.find(isCurrent)));
}

// Some agents need all of their answers at once, so they are sent when the user has given their last one.
function drawPauses(pauses) {
  const answers = new Map();
  const own = pauses.filter((item) => !item.needs_reviewer);
  const approvals = pauses.filter((item) => item.type === "mcp_approval_request");
  const answered = (item) => (answer) => {
    answers.set(item, answer);
    if (item.needs_reviewer) {
      // A withdrawal cannot wait, since a reviewer may say yes meanwhile. So it covers all of them.
      for (const other of approvals) answers.set(other, { ...answer, approval_request_id: other.id });
    }
    if (item.needs_reviewer || own.every((one) => answers.has(one))) busy(() => send([...answers.values()]));
  };
  const withdraw = approvals.length > 1 ? "Withdraw all" : "Withdraw";
  ui.pending.replaceChildren(...pauses.map((item) => drawPause(item, answered(item), withdraw)));
}

async function send(input) {
  const drawn = new Map(input.map((item, index) => [index, drawItem(item)]));
  ui.log.append(...drawn.values());
  ui.scroller.scrollTop = 0;
  const stopper = new AbortController();
  ui.stop.onclick = () => stopper.abort();
  [ui.send.hidden, ui.stop.hidden] = [true, false];
  const said = [...input];
  let problem = "The connection was lost.";
  try {
    for await (const event of respond(current, input, stopper.signal)) {
      if (event.item) {
        if (event.type === "response.output_item.done") said.push(event.item);
        const made = drawItem(event.item);
        drawn.has(event.item.id) ? drawn.get(event.item.id).replaceWith(made) : ui.log.append(made);
        drawn.set(event.item.id, made);
      } else if (event.type.endsWith("_text.delta")) {
        drawn.get(event.item_id).append(event.delta);
      } else if (event.response && event.response.status !== "in_progress") {
        problem = problemWith(event.response);
      }
    }
  } catch (error) {
    problem = stopper.signal.aborted ? "Stopped." : error.message;
  }
  [ui.send.hidden, ui.stop.hidden] = [false, true];
  if (problem) {
    // A turn that did not finish is not part of the conversation, so it is simply sent again.
    const again = () => {
      for (const made of drawn.values()) made.remove();
      busy(() => send(input));
    };
    ui.problem.append(`${problem} `, element("button", { onclick: again }, "Try again"), " ");
  } else {
    said.forEach(track);
  }
  await loadChats();
}

function problemWith(response) {
  if (response.output.some((item) => item.type === "oauth_consent_request")) return "Give access first.";
  return response.status === "cancelled" ? "Stopped." : response.error?.message;
}

ui.composer.onsubmit = (event) => {
  event.preventDefault();
  const content = ui.message.value;
  if (ui.send.disabled || !current || !content.trim()) return;
  ui.message.value = "";
  busy(() => send([{ type: "message", role: "user", content }]));
};
ui.message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ui.composer.requestSubmit();
};
ui.new.onclick = ui.agent.onchange = () => busy(openChat);
ui.older.onclick = () => busy(() => loadChats(chats.at(-1)));
ui.user.onchange = () => busy(start);
ui.user.value = sessionStorage.user ?? ui.user.value;
busy(start).then(watch);
