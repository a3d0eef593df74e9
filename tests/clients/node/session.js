// One chat in the AI SDK. Each line of input is the user's next message, and each line of output a reply as JSON.
// "approve" answers the SDK's own approval request if there is one. "/regenerate" asks for the last reply again.
import { createInterface } from "node:readline";
import { createOpenResponses } from "@ai-sdk/open-responses";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const { baseURL, apiKey, user, agent, provider, streamed } = JSON.parse(process.argv[2]);
const headers = { "x-agent-user-id": user };
const openai = createOpenAI({ baseURL, apiKey, headers });
const model = {
  responses: openai(agent),
  chat: openai.chat(agent),
  "open-responses": createOpenResponses({
    name: "agenthost",
    url: `${baseURL}/responses`,
    apiKey,
    headers: { ...headers, "x-agent-pauses": "text" },
  })(agent),
}[provider];

const messages = [];
let lastReply = [];
let request;

function userMessage(line) {
  if (line !== "approve" || !request) return { role: "user", content: line };
  const { approvalId } = request;
  return { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true, providerExecuted: true }] };
}

async function reply() {
  let failure;
  const result = await (streamed ? streamText : generateText)({ model, messages, onError: ({ error }) => (failure = error) });
  const content = await result.content;
  if (failure) throw failure;
  request = content.find((part) => part.type === "tool-approval-request");
  lastReply = await result.responseMessages;
  return (await result.text) + (request ? JSON.stringify(request.toolCall) : "");
}

for await (const line of createInterface({ input: process.stdin })) {
  if (line !== "/regenerate") messages.push(...lastReply, userMessage(line));
  lastReply = [];
  const outcome = await reply().then(
    (text) => ({ text }),
    (error) => ({ error: error.message ?? JSON.stringify(error) }),
  );
  console.log(JSON.stringify(outcome));
}
