// Replies as HTML, which the host makes safe. A text that it has not rendered is shown as it is.

const MAX_TEXTS = 200;
const MAX_CHARACTERS = 100_000;
// The texts of a request share a limit on work, and one that it leaves out comes back as null.
const BATCH_CHARACTERS = 10_000;

export class Markdown {
  #html = new Map();
  #hasFailed = false;

  constructor(host) {
    this.host = host;
  }

  // A reply that has grown since is shown as far as it was rendered, unless the host has failed to render.
  htmlOf(text) {
    if (this.#html.has(text) || this.#hasFailed || text.length > MAX_CHARACTERS) return this.#html.get(text);
    const starts = [...this.#html.keys()].filter((known) => text.startsWith(known));
    return starts.length ? this.#html.get(starts.sort((one, other) => other.length - one.length)[0]) : "";
  }

  missing(texts) {
    return [...new Set(texts)].filter(
      (text) => text && text.length <= MAX_CHARACTERS && !this.#html.has(text),
    );
  }

  // Renders those that are missing, and forgets all others. False if the host did not answer.
  async prepare(texts) {
    this.#hasFailed = await this.#render(this.missing(texts)).then(
      () => false,
      () => true,
    );
    const wanted = new Set(texts);
    for (const text of this.#html.keys()) if (!wanted.has(text)) this.#html.delete(text);
    return !this.#hasFailed;
  }

  async #render(left) {
    while (left.length) {
      let size = 0;
      const over = left.findIndex((text, at) => (size += text.length) > BATCH_CHARACTERS || at === MAX_TEXTS);
      const texts = left.splice(0, over < 0 ? left.length : over || 1);
      const reply = await this.host.post("/markdown", { texts }, { signal: AbortSignal.timeout(20_000) });
      (await reply.json()).html.forEach((html, at) => this.#html.set(texts[at], html));
    }
  }
}
