"""Keeps text that the host adds to a message visible and inert in a chat window's Markdown."""

import re
from collections import Counter

from agenthost.protocol.hidden_text import escaped

_TAG = re.compile(r"<(/?)([a-z][a-z0-9_-]{0,40})(?=[\s/>]|\Z)")
_VOID = ("br", "hr", "img", "input", "link", "meta", "source", "wbr")
# Each runs to its end marker, wherever that stands.
_RAW = {"<!--": "-->", "<![cdata[": "]]>", "<?": "?>"} | {
    f"<{name}": f"</{name}>" for name in ("script", "style", "pre", "textarea")
}


def fenced(text: str) -> str:
    """As a code block. Characters that could hide or reorder text are written as escapes."""
    text = escaped(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def closing(text: str) -> str:
    """One word that ends the HTML which `text` leaves open, and which could hide what follows it."""
    text = text.lower()
    ends = [
        end for start, end in _RAW.items() if (at := text.rfind(start)) >= 0 and end not in text[at + 2 :]
    ]
    last = text[text.rfind(">") + 1 :]
    ends += ["\"'>"] if _TAG.search(last) or re.search("<![a-z]", last) else []
    depths: Counter[str] = Counter()
    for tag in _TAG.finditer(text):
        depths[tag[2]] = max(depths[tag[2]] + (-1 if tag[1] else 1), 0)
    ends += [f"</{name}>" * depths[name] for name in reversed(depths) if name not in _VOID]
    return "".join(ends)
