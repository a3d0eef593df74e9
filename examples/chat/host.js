// Everything that talks to a server. No key is in the page: the user's own token is the only credential.

let user, session;

export function signIn(name) {
  user = name;
  session = undefined;
}

// In your application, this asks your own back end or your identity provider's library.
async function newSession() {
  const reply = await fetch("session", { method: "POST", body: JSON.stringify({ user }) });
  if (!reply.ok) throw new Error("Signing in failed.");
  return reply.json();
}

async function request(path, options = {}, mayRenew = true) {
  session ??= await newSession();
  const headers = { authorization: `Bearer ${session.token}`, "content-type": "application/json" };
  const reply = await fetch(`${session.host}/v1${path}`, { ...options, headers }).catch((error) => {
    throw error instanceof TypeError ? new Error("The host cannot be reached.") : error;
  });
  if (reply.status === 401 && mayRenew) {
    // The token has expired. Nothing ran, so it is safe to send the request again.
    session = undefined;
    return request(path, options, false);
  }
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const message = body?.error?.message ?? `The host answered HTTP ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export async function get(path, query = {}) {
  return (await request(`${path}?${new URLSearchParams(query)}`)).json();
}

export async function* itemsOf({ id, agent }) {
  const query = { agent, order: "asc", limit: 100 };
  for (let more = true; more; ) {
    const page = await get(`/conversations/${encodeURIComponent(id)}/items`, query);
    yield* page.data;
    [more, query.after] = [page.has_more, page.last_id];
  }
}

// How an approval ended, or null until then. After a reviewer's decision, the host runs the next turn itself.
export async function endOf(approvalId) {
  const approval = await get(`/approvals/${approvalId}`);
  if (approval.status === "pending" || approval.awaits_turn) return null;
  const response = approval.next_response_id && (await get(`/responses/${approval.next_response_id}`));
  return ["queued", "in_progress"].includes(response?.status) ? null : { approval, response };
}

// Runs a turn and yields its events. Aborting `signal` cancels the turn.
export async function* respond({ id, agent }, input, signal) {
  const body = JSON.stringify({ model: agent, conversation: id, input, stream: true });
  const reply = await request("/responses", { method: "POST", body, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}
