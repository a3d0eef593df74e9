// Everything that talks to a server. No key is in the page: the user's own token is the only credential.

const UNREACHABLE = "The host cannot be reached.";

// One user's way to the host. Another user gets another, so that no late answer crosses over.
export class Host {
  #session;
  // Who the site says that the user is, if it has a login of its own.
  knownAs;

  constructor(user) {
    this.user = user;
  }

  // The site that serves the page answers with `host` and `token`, and with `user` if it knows who this is.
  async #signIn() {
    const options = { method: "POST", body: JSON.stringify({ user: this.user }) };
    const reply = await fetch("chat/session", options).catch(() => Promise.reject(new Error(UNREACHABLE)));
    if (!reply.ok) throw new Error(`Signing in failed with HTTP ${reply.status}.`);
    const session = await reply.json();
    if (session.user !== (this.knownAs ??= session.user)) {
      location.reload();
      throw new Error("Someone else has signed in.");
    }
    this.#session = session;
  }

  async request(path, options = {}, mayRenew = true) {
    if (!this.#session) await this.#signIn();
    const { host, token } = this.#session;
    // Only local mode has no token. A header is bytes, and the host reads them as UTF-8.
    const name = String.fromCharCode(...new TextEncoder().encode(this.user));
    const headers = {
      ...options.headers,
      ...(token ? { authorization: `Bearer ${token}` } : { "x-agent-user-id": name }),
    };
    const reply = await fetch(`${host}/v1${path}`, { ...options, headers }).catch((error) => {
      throw error instanceof TypeError ? new Error(UNREACHABLE) : error;
    });
    if (reply.status === 401 && mayRenew) {
      // The token has expired. Nothing ran, so it is safe to send the request again.
      this.#session = undefined;
      return this.request(path, options, false);
    }
    if (reply.ok) return reply;
    const { error } = await reply.json().catch(() => ({}));
    const message = error?.message ?? `The host answered HTTP ${reply.status}.`;
    throw Object.assign(new Error(message), { status: reply.status, code: error?.code });
  }

  async get(path, query = {}) {
    return (await this.request(`${path}?${new URLSearchParams(query)}`)).json();
  }

  post(path, body = {}, { headers, signal } = {}) {
    const options = { method: "POST", body: JSON.stringify(body), signal };
    return this.request(path, { ...options, headers: { "content-type": "application/json", ...headers } });
  }

  delete(path) {
    return this.request(path, { method: "DELETE" });
  }

  async upload(file) {
    const body = new FormData();
    body.append("purpose", "draft");
    body.append("file", file);
    return (await this.request("/files", { method: "POST", body })).json();
  }
}
