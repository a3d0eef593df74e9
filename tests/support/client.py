"""An end user's view of a running host."""

import json

import httpx
import openai

from tests.support.servers import wait_until


class Caller:
    def __init__(self, url, user=None, key=None, headers=None):
        self.url, self.key = url, key
        self.headers = {**({"x-agent-user-id": user} if user else {}), **(headers or {})}
        bearer = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(
            base_url=f"{url}/v1", headers=self.headers | bearer, timeout=90, trust_env=False, verify=False
        )

    @property
    def sdk(self):
        """The openai client, which checks every reply against its schema."""
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.key or "unused",
            default_headers=self.headers,
            max_retries=0,
            _strict_response_validation=True,
        )

    def post(self, input="hi", **fields):
        """POST /responses, and return the HTTP response whatever its status."""
        return self.http.post("/responses", content=json.dumps({"input": input, **fields}))

    def say(self, input="hi", *, after=None, **fields):
        """Run a turn and return its Response. `after` is the Response to continue from."""
        if after:
            fields = {"model": after["model"], "previous_response_id": after["id"], **fields}
        return ok(self.post(input, **fields))

    def refusal(self, input="hi", **fields):
        return refusal(self.post(input, **fields))

    def stream(self, input="hi", **fields):
        reply = self.post(input, stream=True, **fields)
        assert reply.status_code == 200, reply.text
        return list(events(reply.text.split("\n")))

    def get(self, path, **query):
        return ok(self.http.get(path, params=query))

    def wait(self, response, *, until=("completed", "incomplete", "failed", "cancelled")):
        def reached():
            now = self.get(f"/responses/{response['id']}")
            return now if now["status"] in until else None

        return wait_until(reached, what=f"the status {until}")


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply):
    """The status and code of an error."""
    assert reply.status_code != 200, reply.text
    return reply.status_code, reply.json()["error"]["code"]


def events(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


def items(response, kind):
    return [item for item in response["output"] if item["type"] == kind]


def text(response):
    return "".join(part["text"] for item in items(response, "message") for part in item["content"])


def decide(response, approve=True, **fields):
    """The input that decides every approval in `response`."""
    return [
        {"type": "mcp_approval_response", "approval_request_id": asked["id"], "approve": approve, **fields}
        for asked in items(response, "mcp_approval_request")
    ]


def answer(response, output):
    """The input that gives `output` to every function call and question in `response`."""
    calls = items(response, "function_call")
    return [{"type": "function_call_output", "call_id": call["call_id"], "output": output} for call in calls]
