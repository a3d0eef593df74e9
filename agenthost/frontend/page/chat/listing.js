// A list of the host's, newest first, as far back as the user has asked for it.
export class Listing {
  rows = [];
  hasMore = false;
  #asked = 0;
  #answered = 0;

  constructor(readPage, cursorOf) {
    Object.assign(this, { readPage, cursorOf });
  }

  async refresh() {
    const ticket = ++this.#asked;
    const { data, has_more } = await this.readPage({});
    if (ticket < this.#answered) return;
    this.#answered = ticket;
    const fresh = data.map(this.cursorOf);
    const joint = has_more ? this.rows.map(this.cursorOf).indexOf(fresh.at(-1)) : -1;
    const older =
      joint < 0 ? [] : this.rows.slice(joint + 1).filter((row) => !fresh.includes(this.cursorOf(row)));
    this.rows = [...data, ...older];
    if (!older.length) this.hasMore = has_more;
  }

  async extend() {
    const { data, has_more } = await this.readPage({ after: this.cursorOf(this.rows.at(-1)) });
    const known = new Set(this.rows.map(this.cursorOf));
    this.rows.push(...data.filter((row) => !known.has(this.cursorOf(row))));
    this.hasMore = has_more;
  }
}
