"""The Agent Framework agent that both agenthost and Foundry Hosting serve."""

from agent_framework import Agent, BaseChatClient, ChatResponse, ChatResponseUpdate, Content, ResponseStream

from tests.bench.hosted.script import pieces


class ScriptedClient(BaseChatClient):
    def _inner_get_response(self, *, messages, stream, options, **_):
        async def updates():
            for piece in pieces(len(messages) - 1):
                yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(piece)])

        reply = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return reply if stream else reply.get_final_response()


agent = Agent(client=ScriptedClient(), name="scripted")
