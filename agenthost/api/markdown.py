"""The route /markdown, so that a page needs no library of its own to show a reply."""

import re
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from rest_framework.fields import CharField, ListField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.fields import Constant
from agenthost.api.schema import operation
from agenthost.api.serializers import Serializer
from agenthost.api.viewsets import EndUserViewSet, read
from agenthost.protocol.errors import invalid
from sessions_app import budget

MAX_TEXTS, MAX_CHARACTERS = 200, 100_000
# Some texts cost thirty times as much as prose, so the work is counted, in steps of the parser.
MAX_STEPS, STEPS_PER_CHARACTER, STEP_SECONDS = 20_000, 8, 10e-6
# For steps that take far longer than that.
MAX_SECONDS = 0.5
# Rendering holds the GIL. At the default rate of a user's bytes, this gives them a tenth of the time.
BYTES_PER_STEP = 2048
_NEW_TAB = {"target": "_blank", "rel": "noopener noreferrer"}


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], index: int, *rest: Any) -> str:
        tokens[index].attrs.update(_NEW_TAB)
        return self.renderToken(tokens, index, *rest)

    def image(self, tokens: Sequence[Token], index: int, *rest: Any) -> str:
        """As a link. Fetching it would leak whatever a model was tricked into putting in the URL."""
        url = tokens[index].attrs["src"]
        label = escapeHtml(tokens[index].content or str(url))
        if index and tokens[index - 1].type == "link_open":
            return label
        link = self.renderAttrs(Token("link_open", "a", 1, attrs={"href": url, **_NEW_TAB}))
        return f"<a{link}>{label}</a>"

    def th_open(self, tokens: Sequence[Token], index: int, *rest: Any) -> str:
        """With no `style`, which a Content-Security-Policy would block."""
        if style := tokens[index].attrs.pop("style", None):
            tokens[index].attrs["align"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, index, *rest)

    td_open = th_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))

    def normalizeLink(self, url: str) -> str:
        """Left to the browser, since it is slow."""
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


class _OutOfSteps(Exception):
    pass


class Steps:
    """The work that is left to one request."""

    def __init__(self, allowed: int) -> None:
        self.allowed = self._left = allowed
        self._started = time.thread_time()

    def take(self, count: int) -> None:
        if count > self._left or time.thread_time() - self._started > MAX_SECONDS:
            raise _OutOfSteps
        self._left -= count

    def unused(self) -> int:
        by_the_clock = self.allowed - int((time.thread_time() - self._started) / STEP_SECONDS)
        return max(min(self._left, by_the_clock), 0)


def _count_step(state: Any, *_: Any) -> bool:
    """A rule that is tried before all others, and never matches."""
    state.env["steps"].take(1)
    return False


@cache
def _parser() -> MarkdownIt:
    """The preset escapes HTML. Entities stay as written too. A reference repeats its URL at each use."""
    parser = _Markdown("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
    parser.disable(["entity", "reference"])
    parser.block.ruler.before("table", "count", _count_step)
    parser.inline.ruler.before("text", "count", _count_step)
    # Its rules are compiled at first use, which two threads must not do at once.
    parser.render("*a*", {"steps": Steps(MAX_STEPS)})
    return parser


def _bulk_steps(text: str) -> int:
    """What single rules do in bulk: lines, runs of marks, and the cells that fill a table's short rows."""
    steps = sum(map(text.count, "\r\n*_~[>"))
    for block in text.split("\n\n"):
        lines = re.split("[\r\n]", block)
        steps += 2 * len(lines) * max(line.count("|") for line in lines)
    return steps


def render(text: str, steps: Steps) -> str | None:
    try:
        steps.take(_bulk_steps(text))
        return str(_parser().render(text, {"steps": steps}))
    except _OutOfSteps:
        return None


class TextsSerializer(Serializer):
    texts = ListField(child=CharField(allow_blank=True), max_length=MAX_TEXTS)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        texts = data.get("texts")
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise invalid("texts", "must be an array of strings")
        if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
            raise invalid("texts", f"may hold {MAX_TEXTS} strings, with {MAX_CHARACTERS} characters in all")
        return {"texts": texts}


class RenderedSerializer(Serializer):
    object = Constant("markdown")
    html = ListField(
        child=CharField(allow_blank=True, allow_null=True),
        help_text="One for each text. Null if it has too much markup for one request.",
    )


class MarkdownViewSet(EndUserViewSet):
    tag, serializer_class = "Responses", RenderedSerializer

    @operation("renderMarkdown", request=TextsSerializer, responses={200: RenderedSerializer})
    def create(self, request: Request) -> Response:
        """Render Markdown as HTML that is safe to show.

        HTML in a text stays text, links go only to the web or to mail, and images become links.
        """
        given = TextsSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        texts = given.validated_data["texts"]
        steps = Steps(min(STEPS_PER_CHARACTER * sum(map(len, texts)), MAX_STEPS))
        read(budget.need, BYTES_PER_STEP * steps.allowed)
        html = [render(text, steps) for text in texts]
        budget.give_back(BYTES_PER_STEP * steps.unused())
        return self.answer({"html": html})
