// Draws Responses items. `view` has the open chat, its account, and `act`, which runs what the user asked for.
import { askedId } from "./conversation.js";
import { h } from "./dom.js";

const NEW_TAB = { target: "_blank", rel: "noopener noreferrer" };
const OUTCOMES = {
  completed: "It ran.",
  failed: "It failed.",
  not_run: "It did not run.",
  unknown: "It may have run, but no result was recorded.",
};

const partsOf = (content) => (typeof content === "string" ? [{ text: content }] : (content ?? []));
export const textOf = (content) =>
  partsOf(content)
    .flatMap((part) => part.text ?? part.refusal ?? [])
    .join("\n");
export const filesOf = (content) =>
  partsOf(content).filter((part) => (part.text ?? part.refusal) === undefined);
export const repliesIn = (items) =>
  items.filter((item) => item?.role === "assistant").map((item) => textOf(item.content));

export const note = (...children) => h("p", { className: "note" }, children);
export const folded = (title, ...children) => h("details", { className: "note" }, h("summary", {}, title), children);

// Arguments as they were sent, with only white space added. Parsing them would round a large number.
export function drawArguments(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(depth, 0))}`;
  const spaced = json.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{[\]},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
  return json !== "{}" && h("pre", {}, spaced);
}

// LangGraph sends the schema of the answer along with what it asks.
export function questionIn(item) {
  const { request } = JSON.parse(item.arguments);
  return request?.response_schema ? request : { value: request };
}

export function drawQuestion(item) {
  const { value } = questionIn(item);
  return typeof value === "string"
    ? h("p", { className: "question", dir: "auto" }, value)
    : drawArguments(JSON.stringify(value ?? null));
}

export function drawItem(item, pauses, view) {
  const pause = pauses.find((one) => one.id === askedId(item));
  switch (item.type) {
    case "message":
      if (item.role === "assistant") return drawReply(item, view);
      return item.role === "user"
        ? drawSaid(item.content, view)
        : folded("Instructions", h("pre", {}, textOf(item.content)));
    case "function_call_output":
      return drawSaid(item.output, view);
    case "reasoning":
      return (
        Boolean(textOf(item.summary)) &&
        folded("Thinking", h("p", { className: "question" }, textOf(item.summary)))
      );
    case "mcp_call":
      return drawCall(item);
    case "mcp_approval_request":
      return folded(
        [`Asked to run ${item.name}. `, pause && h("strong", { className: pause.status }, verdictOf(pause))],
        drawArguments(item.arguments),
      );
    case "function_call":
      if (!pause)
        return item.name !== "request_info" && note(`Called ${item.name}, which this page cannot run.`);
      return (
        pause.status !== "pending" &&
        h("div", {}, drawQuestion(item), pause.status !== "answered" && note("Not answered."))
      );
    case "oauth_consent_request":
      // The host lets only https links through.
      return note(h("a", { href: item.consent_link, ...NEW_TAB }, `Give access to ${item.server_label}`));
    default:
      // Also for a decision. A request may hold one that came too late, so only its pause says what counted.
      return null;
  }
}

function verdictOf({ status, decider, needs_reviewer, awaits_turn, outcome }) {
  if (status === "pending") return needs_reviewer ? "Waiting for a reviewer." : "Waiting for you.";
  if (status === "expired") return "It expired, and did not run.";
  if (status === "unknown") return "Closed after a restore. It may have run.";
  if (status === "abandoned") return "Closed. It did not run.";
  if (decider === "message") return "Denied by your next message.";
  if (status === "denied" && decider === "user" && needs_reviewer) return "Withdrawn.";
  const verdict = `${status === "approved" ? "Approved" : "Denied"}${decider === "reviewer" ? " by a reviewer" : ""}.`;
  return `${verdict} ${OUTCOMES[outcome] ?? (awaits_turn ? "The agent has yet to go on." : "")}`.trim();
}

// Without show_tool_results, the host says only that the tool ran.
function drawCall(item) {
  const title =
    { failed: `${item.name} failed`, incomplete: `${item.name} may have run` }[item.status] ??
    `Ran ${item.name}`;
  const result = item.error ? textOf(item.error.content ?? item.error) : item.output;
  return result == null ? note(title) : folded(title, drawArguments(item.arguments), h("pre", {}, result));
}

const drawFiles = (parts, { account, act }) =>
  parts.length > 0 &&
  h(
    "div",
    { className: "files" },
    parts.map((part) => account.files.draw(part, act)),
  );

export function drawSaid(content, view) {
  const text = textOf(content);
  return h(
    "div",
    { className: "said" },
    drawFiles(filesOf(content), view),
    text && h("p", { className: "user", dir: "auto" }, text),
  );
}

function drawReply(item, view) {
  const text = textOf(item.content);
  const html = view.account.markdown.htmlOf(text);
  const annotations = partsOf(item.content).flatMap((part) => part.annotations ?? []);
  const sources = [...new Map(annotations.filter((one) => one.url).map((one) => [one.url, one])).values()];
  const kind = item.phase === "commentary" ? "assistant commentary" : "assistant";
  return h(
    "div",
    { className: "reply" },
    html == null
      ? h("div", { className: `${kind} plain` }, text)
      : html && h("div", { key: "html", className: kind, innerHTML: html }),
    sources.length > 0 && h("ol", { className: "sources", ariaLabel: "Sources" }, sources.map(drawSource)),
    drawFiles(
      annotations.filter((one) => one.file_id),
      view,
    ),
  );
}

function drawSource({ url, title }) {
  const isWeb = /^https?:\/\//i.test(url);
  return h("li", {}, isWeb ? h("a", { href: url, title: url, ...NEW_TAB }, title || url) : title || url);
}
