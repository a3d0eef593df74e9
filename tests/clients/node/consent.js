// Sends two messages through a provider of the AI SDK, whole and then streamed, and prints the replies as JSON.
import { createOpenResponses } from "@ai-sdk/open-responses";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const { provider, agent, baseURL, apiKey, headers } = JSON.parse(process.argv[2]);
const openai = createOpenAI({ baseURL, apiKey, headers });
const model = {
  responses: openai.responses,
  chat: openai.chat,
  "open-responses": createOpenResponses({ name: "agenthost", url: `${baseURL}/responses`, apiKey, headers }),
}[provider](agent);

// Left alone, streamText logs an error and goes on.
function onError({ error }) {
  console.error(error);
  process.exit(1);
}

async function chat(run) {
  const messages = [];
  const replies = [];
  for (const content of [run.name, "done"]) {
    messages.push({ role: "user", content });
    const result = await run({ model, messages, onError });
    replies.push((await result.content).map((part) => part.text ?? "").join(""));
    messages.push(...(await result.responseMessages));
  }
  return replies;
}

console.log(JSON.stringify([await chat(generateText), await chat(streamText)]));
