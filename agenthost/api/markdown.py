"""The route /markdown, so that a page needs no library of its own to show a reply."""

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
# Rendering holds the GIL, so a character counts as this many of the user's bytes in a second.
BYTES_PER_CHARACTER = 128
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


@cache
def _parser(*without: str) -> MarkdownIt:
    """The preset escapes HTML. Entities stay as written too. A reference repeats its URL at each use."""
    parser = _Markdown("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
    parser.disable(["entity", "reference", *without])
    parser.render("*a*")  # Its rules are compiled at first use, which two threads must not do at once.
    return parser


def render(text: str) -> str:
    """In a time that is in proportion to the text. Ordinary ones are far from both bounds."""
    lines = text.splitlines()
    without = []
    # A table fills its short rows with cells, so a small text could ask for millions.
    if len(lines) * max((line.count("|") for line in lines), default=0) > 2 * len(text):
        without += ["table"]
    # Each bracket starts a search for its link, and those searches nest.
    if text.count("[") > 5 + len(text) // 16:
        without += ["link", "image"]
    return str(_parser(*without).render(text))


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
    html = ListField(child=CharField(allow_blank=True), help_text="One for each text.")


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
        read(budget.need, BYTES_PER_CHARACTER * sum(map(len, texts)))
        return self.answer({"html": [render(text) for text in texts]})
