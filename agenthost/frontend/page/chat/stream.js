// Reads a turn's events, and builds its output so far from them.

export async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

export function preview(output, { type, item, output_index: at, delta }) {
  // A call is announced before it has its arguments.
  if (type === "response.output_item.done") output[at] = item;
  else if (item?.type === "message") output[at] = { ...item, content: [{ text: "" }] };
  else if (item?.type === "reasoning") output[at] = { ...item, summary: [{ text: "" }] };
  else if (type.endsWith("_text.delta")) (output[at].content ?? output[at].summary)[0].text += delta;
}
