"""Chat Completions: the same turns as in api/turns.py, in another format."""

from typing import Any

from django.http.response import HttpResponseBase

from agenthost.api import answers, delivery, errors, turns
from agenthost.api.middleware import IdentifiedRequest
from agenthost.api.rendering import EventStream, json_response
from agenthost.protocol.chat.chunks import ChunkWriter
from agenthost.protocol.chat.completion import completion, failure
from agenthost.protocol.chat.names import renamed
from agenthost.protocol.chat.request import ChatRequest, parse_chat
from agenthost.protocol.errors import ApiError, unsupported


async def create(request: IdentifiedRequest) -> HttpResponseBase:
    if request.method != "POST":
        return await errors.only_post(request)

    def parse(values: dict[str, Any]) -> ChatRequest:
        how = delivery.from_headers(request, is_chat=True)
        if not how.pauses_as_text:
            problem = "must be text, since a chat completion has no items. POST /v1/responses has them"
            raise unsupported(delivery.PAUSES_HEADER, problem)
        return parse_chat(values, how)

    chat = await turns.parsed(request, parse)
    try:
        answer = await answers.start(request, chat.wanted)
        if chat.wanted.stream:
            return EventStream(answer.batches(), ChunkWriter(chat).stream)
        response = await answer.response()
    except ApiError as error:
        raise renamed(error, chat.limit_name, chat.places) from None
    if failed := failure(response, chat.limit_name):
        raise failed
    return json_response(completion(response, chat.limit_name, chat.ignored))
