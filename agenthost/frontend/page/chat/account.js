// All that the page holds for one user. Changing the name throws it away whole.
import { Conversation } from "./conversation.js";
import { Files } from "./files.js";
import { Host } from "./host.js";
import { Listing } from "./listing.js";
import { Markdown } from "./markdown.js";

const STORED = "agenthost.chat";
const blank = (user) => ({ user, open: null, draft: { text: "", files: [] }, outboxes: {} });

// Ids repeat across agents. A conversation that was made ahead has none yet.
export const cursorOf = (chat) => (chat.agent ? `${chat.agent}:${chat.id}` : chat.id);

export class Account {
  agents = [];
  open = null;
  isStarted = false;
  // Why the host's record could not be read. It clears by itself.
  outage = "";
  #conversations = new Map();
  #listedAt = "";

  // `page.changed` and `page.giveBack` are called with this account first.
  constructor(user, page) {
    this.host = new Host(user);
    this.changed = () => page.changed(this);
    this.giveBack = (content) => page.giveBack(this, content);
    this.files = new Files(this.host, this.changed);
    this.markdown = new Markdown(this.host);
    this.history = new Listing((query) => this.host.get("/conversations", query), cursorOf);
    this.stored = blank(user);
  }

  // The tab's storage holds only what the host does not: the draft, unconfirmed requests and the open chat.
  save() {
    if (this.isStarted && !this.isClosed) sessionStorage.setItem(STORED, JSON.stringify(this.stored));
  }

  close() {
    this.isClosed = true;
    this.open?.stream.leave();
    sessionStorage.removeItem(STORED);
  }

  async #start(linked) {
    this.agents = (await this.host.get("/models")).data.map((agent) => agent.id);
    if (!this.agents.length) throw new Error("There is no agent that you may use.");
    if (this.isStarted) return;
    const user = this.host.knownAs ?? this.host.user;
    const before = JSON.parse(sessionStorage.getItem(STORED));
    const { draft, open, outboxes } = before?.user === user ? before : blank(user);
    this.stored = { ...this.stored, user, outboxes };
    this.isStarted = true;
    this.giveBack([{ text: draft.text }, ...draft.files]);
    const last = linked ?? open;
    last && (!last.isNew || this.agents.includes(last.agent)) ? this.show(last) : this.showNew();
  }

  // Reads the record again. It never fails, since the page tries again by itself.
  async refresh(conversation, linked) {
    try {
      if (!this.isStarted) await this.#start(linked);
      await (conversation ?? this.open).refresh();
      const state = JSON.stringify(
        (conversation ?? this.open).turns.map((turn) => [turn.id, turn.status, turn.pauses]),
      );
      if (!conversation || this.outage || state !== this.#listedAt) await this.history.refresh();
      [this.outage, this.#listedAt] = ["", state];
    } catch (error) {
      this.outage = error.message;
    }
    this.changed();
  }

  show({ id, agent, isNew }) {
    const made = new Conversation(this, { id, agent: agent ?? this.open?.agent ?? this.agents[0], isNew });
    // One that is left goes on with what it was sending.
    if (!this.#conversations.has(made.key)) this.#conversations.set(made.key, made);
    const wanted = this.#conversations.get(made.key);
    if (wanted !== this.open) this.open?.stream.leave();
    this.open = wanted;
    this.open.notice = "";
  }

  showNew(agent = this.open?.agent) {
    this.show({ agent: this.agents.includes(agent) ? agent : this.agents[0], isNew: true });
  }

  async deleteOpen() {
    const { open } = this;
    await open.delete();
    this.#conversations.delete(open.key);
    this.history.rows = this.history.rows.filter((chat) => ![open.key, open.id].includes(cursorOf(chat)));
    if (this.open === open) this.showNew();
    await this.refresh();
  }
}
