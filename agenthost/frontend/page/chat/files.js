// The files that items name. A download needs the user's credential, so it cannot be a plain link.
import { button, h } from "./dom.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PREVIEW_BYTES = 10 * 2 ** 20;

// The part of a message that gives an uploaded file to the agent.
export const partFor = ({ id, filename, media_type }) =>
  PICTURES.includes(media_type)
    ? { type: "input_image", file_id: id }
    : { type: "input_file", file_id: id, filename };

export class Files {
  #known = new Map();

  constructor(host, changed) {
    Object.assign(this, { host, changed });
  }

  about(id) {
    if (!this.#known.has(id)) {
      this.#known.set(id, {});
      this.#load(id, this.#known.get(id)).finally(this.changed);
    }
    return this.#known.get(id);
  }

  async #load(id, about) {
    try {
      Object.assign(about, await this.host.get(`/files/${encodeURIComponent(id)}`));
      if (PICTURES.includes(about.media_type) && about.bytes <= PREVIEW_BYTES)
        about.picture = await this.#blobUrl(id);
    } catch (error) {
      about.isGone = error.status === 404;
    }
  }

  async #blobUrl(id) {
    return URL.createObjectURL(
      await (await this.host.request(`/files/${encodeURIComponent(id)}/content`)).blob(),
    );
  }

  async download(id, name) {
    const link = Object.assign(document.createElement("a"), {
      href: await this.#blobUrl(id),
      download: name,
    });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  // `part` is one of a message, or a citation. One that came as data or as a URL is only named.
  draw(part, act) {
    const about = part.file_id ? this.about(part.file_id) : {};
    const name = about.filename ?? part.filename ?? (part.type === "input_image" ? "Image" : "File");
    if (!part.file_id || about.isGone)
      return h("span", { className: "file" }, about.isGone ? `${name} (deleted)` : name);
    const download = () => act(() => this.download(part.file_id, name));
    const picture = about.picture && h("img", { src: about.picture, alt: "" });
    return h("div", {}, picture, button(name, download, { className: "file", title: "Download" }));
  }
}
