// One chat, as the host has recorded it. What the user has said and the host has not confirmed is kept apart.
import { Listing } from "./listing.js";
import { Stream } from "./stream.js";

const TURNS_AT_ONCE = 50;
// The answers stay chosen, and are sent again once something has changed.
const NOT_YET = [
  "approvals_incomplete",
  "approval_awaits_reviewer",
  "conversation_locked",
  "approval_in_progress",
];
const ALREADY = { approved: "Already approved.", denied: "Already denied.", answered: "Already answered." };

export const isRunning = (turn) => ["queued", "in_progress"].includes(turn.status);
export const askedId = (item) => (item.type === "function_call" ? item.call_id : item.id);
export const answeredId = (item) => item.approval_request_id ?? item.call_id;
const newId = () => crypto.randomUUID().replaceAll("-", "");

export class Conversation {
  // The user's answers to pauses, by the pause's id, until the host has them.
  choices = new Map();
  stream = new Stream(this);
  // A request that the host may not have yet. It outlasts a reload, and its key makes sending it again safe.
  outbox = null;
  // Why the outbox could not be sent.
  failure = "";
  notice = "";
  #sending = false;
  #undoing = false;
  #sentIds = new Set();
  #refusedIn = "";

  // `account` has the user's host and storage, and hears of changes.
  constructor(account, { id = `conv_${newId()}`, agent, isNew = false }) {
    Object.assign(this, { account, host: account.host, id, agent, isNew, isLoaded: isNew });
    this.outbox = account.stored.outboxes[this.key] ?? null;
    const none = (error) => (error.status === 404 ? { data: [], has_more: false } : Promise.reject(error));
    const readPage = (query) =>
      this.host.get(`${this.#path}/turns`, { agent, limit: TURNS_AT_ONCE, ...query }).catch(none);
    this.listing = new Listing(readPage, (turn) => turn.id);
  }

  get key() {
    return `${this.agent}:${this.id}`;
  }

  get #path() {
    return `/conversations/${encodeURIComponent(this.id)}`;
  }

  get turns() {
    return this.listing.rows.toReversed();
  }

  get running() {
    return this.listing.rows.find(isRunning);
  }

  get #pauses() {
    return this.turns.flatMap((turn) =>
      turn.pauses.map((pause) => ({
        ...pause,
        item: turn.output.find((item) => askedId(item) === pause.id),
      })),
    );
  }

  get pending() {
    return this.#pauses.filter((pause) => pause.status === "pending" && pause.item);
  }

  get question() {
    return this.pending.find((pause) => pause.item.type === "function_call" && !this.choices.has(pause.id));
  }

  get isBusy() {
    return Boolean(!this.isLoaded || this.outbox || this.#sending || this.#undoing || this.running);
  }

  get canStop() {
    return Boolean(this.running && (this.running.background || this.stream.isOpen));
  }

  // Whether the record may change with no word to this page.
  get isUnsettled() {
    if (this.stream.isOpen && this.running?.status === "in_progress") return false;
    return this.isBusy || this.#pauses.some((pause) => pause.status === "pending" || pause.awaits_turn);
  }

  // The turn that the outbox has become.
  get receipt() {
    return (
      this.outbox && this.turns.find((turn) => turn.input.some((item) => item.id === this.outbox.input[0].id))
    );
  }

  get #situation() {
    const last = this.listing.rows[0];
    return JSON.stringify([last?.id, last?.status, this.#pauses, [...this.choices]]);
  }

  async refresh() {
    if (this.isNew) return;
    const waited = new Set(this.pending.map((pause) => pause.id));
    await this.listing.refresh();
    this.isLoaded = true;

    for (const pause of this.#pauses)
      if (waited.has(pause.id) && pause.status !== "pending") this.#noteClosed(pause);
    for (const id of this.choices.keys())
      if (!this.pending.some((pause) => pause.id === id)) this.choices.delete(id);
    for (const turn of this.turns) if (!isRunning(turn)) this.stream.outputs.delete(turn.id);
    // An answer's request is sent again while its turn runs, since with no worker that keeps the turn alive.
    const { receipt, running } = this;
    if (receipt && !this.#sending && (this.outbox.input[0].type === "message" || receipt !== running))
      this.discard();
    if (running?.background && this.account.open === this) this.stream.follow(running);
    if (this.outbox && !this.failure) this.deliver(); // It was left by a reload.
    this.#sendChoices();
    this.account.changed();
  }

  // Says so if someone else has closed a pause that this page was showing.
  #noteClosed(pause) {
    const closer = this.turns.find((turn) => turn.id === pause.next_response_id);
    if (closer?.input.some((item) => this.#sentIds.has(item.id))) return;
    if (pause.needs_reviewer && !this.choices.has(pause.id)) return;
    this.notice = ALREADY[pause.status] ?? "That request is no longer open.";
  }

  say(content) {
    this.#send([{ type: "message", role: "user", content }]);
  }

  choose(...answers) {
    this.notice = "";
    for (const answer of answers) this.choices.set(answeredId(answer), answer);
    this.#sendChoices();
  }

  #sendChoices() {
    if (this.choices.size && !this.isBusy && this.#situation !== this.#refusedIn)
      this.#send([...this.choices.values()]);
  }

  #send(items) {
    if (items[0].type === "message") this.notice = "";
    this.isNew = false;
    this.#keep({ key: newId(), input: items.map((item) => ({ ...item, id: `item_${newId()}` })) });
    this.deliver();
  }

  #keep(outbox) {
    this.outbox = this.account.stored.outboxes[this.key] = outbox;
    if (!outbox) delete this.account.stored.outboxes[this.key];
    this.account.save();
  }

  discard() {
    for (const item of this.outbox?.input ?? []) this.choices.delete(answeredId(item));
    this.failure = "";
    this.#keep(null);
  }

  async deliver() {
    if (this.#sending || !this.outbox) return;
    const { input } = this.outbox;
    const situation = this.#situation;
    for (const item of input) this.#sentIds.add(item.id);
    [this.#sending, this.failure] = [true, ""];
    this.account.changed();
    const error = await this.#post().catch((error) => error);
    // After a lost connection or a proxy's error, nobody here knows whether the host has it.
    const isUnknown = error && !(error.status < 500 && error.status !== 429);
    await this.account.refresh(this);
    // Only now, since its Try again does nothing while this call is still sending.
    if (isUnknown) this.failure = error.message;
    else if (error) this.#noteRefusal(error, input, situation);
    else this.discard();
    this.#sending = false;
    // A turn that this read finds ended may have been the one that the next choices waited for.
    if (this.receipt || this.choices.size) await this.account.refresh(this);
    this.account.changed();
  }

  #noteRefusal(error, input, situation) {
    const isMessage = input[0].type === "message";
    if (!isMessage && NOT_YET.includes(error.code)) {
      this.#refusedIn = situation;
      return this.#keep(null);
    }
    if (isMessage || !this.notice) this.notice = error.message;
    this.discard();
    if (isMessage) this.account.giveBack(input[0].content);
    for (const item of input)
      if (item.type === "function_call_output") this.account.giveBack([{ text: item.output }]);
  }

  // A background turn outlasts a reload. With no worker, an answer is sent unstreamed, which does so too.
  async #post() {
    const { key, input } = this.outbox;
    const background = this.outbox.background ?? (await this.host.get("/workers/status")).alive;
    this.#keep({ key, input, background });
    const stream = !background && input[0].type === "message";
    const stopper = new AbortController();
    const body = { model: this.agent, conversation: this.id, input, background, stream };
    const reply = await this.host.post("/responses", body, {
      headers: { "idempotency-key": key },
      signal: stopper.signal,
    });
    if (stream) this.stream.read(reply, stopper);
  }

  // Sends a message in the place of a turn, and of all after it.
  async replace(turn, content) {
    if (this.isBusy) throw new Error("Wait until the agent has finished.");
    this.#undoing = true;
    try {
      const last = this.listing.rows[0].id;
      await this.refresh();
      if (this.listing.rows[0]?.id !== last)
        throw new Error("This chat has changed meanwhile. Nothing was replaced.");
      await this.host.post(
        `${this.#path}/turns/${turn.id}/undo?${new URLSearchParams({ agent: this.agent })}`,
      );
      this.listing.rows = this.listing.rows.slice(
        this.listing.rows.findIndex((one) => one.id === turn.id) + 1,
      );
      this.choices.clear();
      this.say(content);
    } finally {
      this.#undoing = false;
    }
  }

  // With no rating, withdraws it.
  async rate({ id }, rating, comment) {
    const path = `/responses/${id}/feedback`;
    const reply = await (rating ? this.host.post(path, { rating, comment }) : this.host.delete(path));
    const feedback = rating ? await reply.json() : null;
    await this.account.refresh(this); // A read that began before the rating is then ignored.
    for (const turn of this.listing.rows) if (turn.id === id) turn.feedback = feedback;
  }

  async delete() {
    await this.host
      .delete(`${this.#path}?${new URLSearchParams({ agent: this.agent, uploads: true })}`)
      .catch((error) => error.status === 404 || Promise.reject(error));
    this.discard();
  }
}
