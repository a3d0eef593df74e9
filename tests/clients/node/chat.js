// Has the two-turn tool chat through one client, whole and then streamed, and prints the replies as JSON.
import { createOpenResponses } from "@ai-sdk/open-responses";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, isStepCount, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const { client, baseURL, apiKey, headers, cities } = JSON.parse(process.argv[2]);
const forecast = ({ city }) => `sun in ${city}`;
const inputSchema = z.object({ city: z.string() });

async function withOpenAI(streamed, chained) {
  const { responses } = new OpenAI({ baseURL, apiKey, defaultHeaders: headers });
  const tools = [{ type: "function", name: "forecast", parameters: z.toJSONSchema(inputSchema) }];
  const said = [];
  let previous;

  async function send(item) {
    said.push(item);
    const memory = chained ? { input: [item], previous_response_id: previous?.id } : { input: said };
    const request = { model: "weather", tools, ...memory };
    let text = "";
    if (streamed) {
      const stream = responses.stream(request).on("response.output_text.delta", (event) => (text += event.delta));
      previous = await stream.finalResponse();
    } else {
      previous = await responses.create(request);
      text = previous.output_text;
    }
    said.push(...previous.output);
    return text;
  }

  const replies = [];
  for (const city of cities) {
    await send({ role: "user", content: city });
    const call = previous.output.at(-1);
    const output = forecast(JSON.parse(call.arguments));
    replies.push(await send({ type: "function_call_output", call_id: call.call_id, output }));
  }
  return replies;
}

async function withAiSdk(streamed, model) {
  const tools = { forecast: tool({ inputSchema, execute: forecast }) };
  const messages = [];
  const replies = [];
  // Left alone, streamText logs an error and goes on.
  const onError = ({ error }) => {
    console.error(error);
    process.exit(1);
  };
  for (const city of cities) {
    messages.push({ role: "user", content: city });
    const result = await (streamed ? streamText : generateText)({ model, tools, messages, onError, stopWhen: isStepCount(3) });
    replies.push(await result.text);
    messages.push(...(await result.responseMessages));
  }
  return replies;
}

const chat = {
  openai: (streamed) => withOpenAI(streamed, false),
  "openai-chained": (streamed) => withOpenAI(streamed, true),
  "ai-sdk-openai": (streamed) => withAiSdk(streamed, createOpenAI({ baseURL, apiKey, headers })("weather")),
  "ai-sdk-open-responses": (streamed) =>
    withAiSdk(streamed, createOpenResponses({ name: "agenthost", url: `${baseURL}/responses`, apiKey, headers })("weather")),
}[client];

console.log(JSON.stringify({ whole: await chat(false), streamed: await chat(true) }));
