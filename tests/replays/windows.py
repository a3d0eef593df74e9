"""Chat windows that resend their history, each keeping as much of a reply as some stock client does."""

import json

from tests.support.client import events, ok, text

STYLES = ("whole", "references", "text", "chat")


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(content):
    return {"role": "system", "content": content}


class Window:
    """`exchanges` holds what was sent and what was kept of its reply. `response` is the latest one."""

    def __init__(self, caller, style="text", *, chat_id=None, preamble=(), stream=False, **fields):
        self.caller, self.style, self.preamble, self.stream = caller, style, list(preamble), stream
        self.headers = fields.pop("headers", {}) | ({"x-chat": chat_id} if chat_id else {})
        self.fields, self.exchanges, self.response = fields, [], None

    @property
    def history(self):
        return [item for sent, kept in self.exchanges for item in (*sent, *kept)]

    def post(self, sent, **headers):
        path, key = ("/chat/completions", "messages") if self.style == "chat" else ("/responses", "input")
        body = {key: [*self.preamble, *self.history, *sent], "stream": self.stream, **self.fields}
        return self.caller.http.post(path, content=json.dumps(body), headers=self.headers | headers)

    def say(self, sent, **headers):
        """Returns the reply's text."""
        sent = [user(sent)] if isinstance(sent, str) else sent
        said, kept = self.read(self.post(sent, **headers))
        self.exchanges.append((sent, kept))
        return said

    def regenerate(self):
        return self.say(self.exchanges.pop()[0])

    def edit(self, number, sent):
        del self.exchanges[number:]
        return self.say(sent)

    def read(self, reply):
        assert reply.status_code == 200, reply.text
        streamed = list(events(reply.text.split("\n"))) if self.stream else []
        if self.style == "chat":
            self.response = streamed[-1] if streamed else reply.json()
            deltas = (chunk["choices"][0]["delta"].get("content") or "" for chunk in streamed)
            said = "".join(deltas) if streamed else self.response["choices"][0]["message"]["content"] or ""
            return said, [assistant(said.strip())]
        self.response = streamed[-1]["response"] if streamed else ok(reply)
        output, said = self.response["output"], text(self.response)
        references = [{"type": "item_reference", "id": item["id"]} for item in output]
        return said, {"whole": output, "references": references, "text": [assistant(f" {said}\n")]}[
            self.style
        ]
