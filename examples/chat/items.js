// Draws Responses items. Strings only ever become text nodes, so markup in a message stays text.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const textOf = (parts) => (typeof parts === "string" ? parts : parts.map((part) => part.text ?? "").join(""));
const code = (text) => element("pre", {}, text);
export const note = (...children) => element("p", { className: "note" }, ...children);
const folded = (title, ...children) =>
  element("details", { className: "note" }, element("summary", {}, title), ...children);

function questionOf(item) {
  const { request } = JSON.parse(item.arguments);
  return typeof request === "string" ? request : JSON.stringify(request, null, 2);
}

// Without show_tool_results, the host says only that the tool ran.
function toolCall(item) {
  const title = item.status === "completed" ? `Ran ${item.name}` : `${item.name} failed`;
  const result = item.error ? textOf(item.error.content) : item.output;
  return result == null ? note(title) : folded(title, code(item.arguments), code(result));
}

export function drawItem(item) {
  switch (item.type) {
    case "message":
      return element("p", { className: item.role === "user" ? "user" : "assistant" }, textOf(item.content));
    case "reasoning":
      return folded("Thinking", textOf(item.summary));
    case "mcp_call":
      return toolCall(item);
    case "mcp_approval_request":
      return folded(`Asked to run ${item.name}`, code(item.arguments));
    case "mcp_approval_response":
      return note(item.approve ? "Approved" : "Denied");
    case "function_call":
      return note(item.name === "request_info" ? questionOf(item) : `Called ${item.name}`);
    case "function_call_output":
      return element("p", { className: "user" }, textOf(item.output));
    case "oauth_consent_request": {
      // The host lets only https links through.
      const link = { href: item.consent_link, target: "_blank", rel: "noopener noreferrer" };
      return note(element("a", link, `Give access to ${item.server_label}`));
    }
    default:
      return note(item.type);
  }
}

// A form for an approval or a question. It removes itself and gives its answer to `answered`.
export function drawPause(item, answered, withdraw) {
  const isApproval = item.type === "mcp_approval_request";
  const button = (label, className = "") => element("button", { value: label, className }, label);
  const field = element("input", { required: true, ariaLabel: "Answer" });
  const [title, ...controls] = item.needs_reviewer
    ? [`${item.name} is waiting for a reviewer`, button(withdraw)]
    : isApproval
      ? [`Run ${item.name}?`, button("Approve", "primary"), button("Deny")]
      : ["The agent asks", field, button("Answer", "primary")];
  const card = element(
    "form",
    { className: "card" },
    element("strong", {}, title),
    code(isApproval ? item.arguments : questionOf(item)),
    element("div", { className: "row" }, ...controls),
  );
  card.onsubmit = (event) => {
    event.preventDefault();
    card.remove();
    answered(
      isApproval
        ? { type: "mcp_approval_response", approval_request_id: item.id, approve: event.submitter.value === "Approve" }
        : { type: "function_call_output", call_id: item.call_id, output: field.value },
    );
  };
  return card;
}
