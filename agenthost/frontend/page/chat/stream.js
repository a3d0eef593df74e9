// The events of a conversation's running turn. They only preview it: the record says how it ended.

export class Stream {
  // The output so far, by the turn's id.
  outputs = new Map();
  #stopper = null;

  constructor(conversation) {
    this.conversation = conversation;
  }

  get isOpen() {
    return Boolean(this.#stopper);
  }

  follow(turn) {
    if (this.isOpen) return;
    const stopper = new AbortController();
    const path = `/responses/${turn.id}?stream=true`;
    this.read(this.conversation.host.request(path, { signal: stopper.signal }), stopper);
  }

  async read(reply, stopper) {
    const { conversation } = this;
    const output = [];
    let hasEnded = false;
    this.#stopper = stopper;
    try {
      for await (const event of eventsOf(await reply)) {
        const turn = conversation.running;
        if (event.type === "response.created") this.outputs.set(event.response.id, output);
        if (event.type === "response.in_progress" && turn?.id === event.response.id)
          turn.status = "in_progress";
        preview(output, event);
        conversation.account.changed();
      }
      hasEnded = true;
    } catch {
      // The next look at the record follows it again.
    }
    if (this.#stopper === stopper) this.#stopper = null;
    if (hasEnded || stopper.signal.aborted) await conversation.account.refresh(conversation);
  }

  // Closing any other stream would cancel its turn.
  leave() {
    if (this.conversation.running?.background) this.#stopper?.abort();
  }

  async stop() {
    const { running, host, account } = this.conversation;
    if (!running?.background) return this.#stopper?.abort();
    try {
      await host.post(`/responses/${running.id}/cancel`);
    } catch (error) {
      if (error.code !== "not_cancellable") throw error; // It has ended meanwhile.
    }
    await account.refresh(this.conversation);
  }
}

async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

function preview(output, { type, item, output_index: at, delta }) {
  // A call is announced before it has its arguments.
  if (type === "response.output_item.done") output[at] = item;
  else if (item?.type === "message") output[at] = { ...item, content: [{ text: "" }] };
  else if (item?.type === "reasoning") output[at] = { ...item, summary: [{ text: "" }] };
  else if (type.endsWith("_text.delta")) (output[at].content ?? output[at].summary)[0].text += delta;
}
