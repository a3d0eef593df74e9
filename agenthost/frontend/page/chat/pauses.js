// A card for each approval or question that is open.
import { answeredId } from "./conversation.js";
import { button, h, textForm } from "./dom.js";
import { drawArguments, drawQuestion, folded, questionIn } from "./items.js";

const decision = ({ id }, approve) => ({ type: "mcp_approval_response", approval_request_id: id, approve });
export const answerTo = ({ id }, output) => ({ type: "function_call_output", call_id: id, output });

export function drawPauses({ open, act }) {
  const pauses = open?.pending ?? [];
  const choose = (...answers) => act(() => open.choose(...answers));
  const reviewed = pauses.filter((pause) => pause.needs_reviewer);

  function controlsOf(pause) {
    if (open.choices.has(pause.id)) return drawChoice(pause, open, act);
    if (pause.item.type === "function_call")
      return drawAnswerForm(questionIn(pause.item).response_schema, (text) => choose(answerTo(pause, text)));
    // Some agents take no withdrawal by itself, and it cannot wait, since a reviewer may say yes meanwhile.
    const withdraw = () => choose(...reviewed.map((one) => decision(one, false)));
    const buttons = pause.needs_reviewer
      ? button(reviewed.length > 1 ? "Withdraw all" : "Withdraw", withdraw)
      : [
          button("Approve", () => choose(decision(pause, true)), { className: "primary" }),
          button("Deny", () => choose(decision(pause, false))),
        ];
    return h("div", { className: "row" }, buttons);
  }

  return pauses.map((pause) =>
    h("div", { key: pause.id, className: "card" }, drawRequest(pause), controlsOf(pause)),
  );
}

const INPUT_TYPES = { string: "text", integer: "number", number: "number", boolean: "checkbox" };

// An object of simple values gets a field for each. Any other answer is typed as text.
function drawAnswerForm(schema, answer) {
  const submit = h("button", { className: "primary" }, "Answer");
  const fields = Object.entries(schema?.properties ?? {});
  if (!fields.length || !fields.every(([, { type }]) => INPUT_TYPES[type])) {
    const needsJson = schema && schema.type !== "string";
    return [
      needsJson && folded("The answer has to be JSON of this form", drawArguments(JSON.stringify(schema))),
      textForm({ className: "row" }, { ariaLabel: "Answer", required: true }, answer, submit),
    ];
  }
  const drawField = ([name, { type, title, enum: choices, default: usual }]) => {
    const required = type !== "boolean" && Boolean(schema.required?.includes(name));
    const step = type === "number" ? "any" : "1";
    const input = { type: INPUT_TYPES[type], required, step, defaultChecked: usual === true };
    const label = `${title ?? name}${choices ? ` (${choices.join(", ")})` : ""}`;
    return h("label", { className: "row" }, label, h("input", input));
  };
  const valueOf = ({ type, checked, value }) =>
    type === "checkbox" ? checked : value === "" ? undefined : type === "number" ? Number(value) : value;
  const onsubmit = (event) => {
    event.preventDefault();
    const values = fields.map(([name], at) => [name, valueOf(event.target[at])]);
    answer(JSON.stringify(Object.fromEntries(values)));
  };
  return h("form", { className: "fields", onsubmit }, fields.map(drawField), submit);
}

function drawRequest({ item, needs_reviewer }) {
  if (item.type === "function_call") return [h("strong", {}, "The agent asks"), drawQuestion(item)];
  const title = needs_reviewer ? `${item.name} is waiting for a reviewer` : `Run ${item.name}?`;
  return [
    h("strong", {}, title),
    item.description && h("p", { className: "question" }, item.description),
    drawArguments(item.arguments),
  ];
}

function drawChoice(pause, open, act) {
  const { approve, output } = open.choices.get(pause.id);
  const chosen = output ?? (approve ? "Approve" : pause.needs_reviewer ? "Withdraw" : "Deny");
  const isSending = open.outbox?.input.some((item) => answeredId(item) === pause.id);
  const waits = open.isBusy
    ? "It is sent when the agent has finished."
    : "It is not sent yet: this agent needs the others too.";
  return h(
    "div",
    { className: "row" },
    h("small", {}, `You chose “${chosen}”. ${isSending ? "The host has yet to confirm it." : waits}`),
    !isSending && button("Change", () => act(() => void open.choices.delete(pause.id))),
  );
}
