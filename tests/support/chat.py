"""An end user's calls to Chat Completions."""

from tests.support.client import events, ok


def user(content):
    return {"role": "user", "content": content}


def post(caller, messages="hi", **fields):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return caller.http.post("/chat/completions", json={"messages": messages, **fields})


def chunks(caller, messages="hi", **fields):
    reply = post(caller, messages, stream=True, **fields)
    assert reply.status_code == 200, reply.text
    return list(events(reply.text.splitlines()))


def reply_to(caller, messages="hi", *, stream=False, **fields):
    """The assistant's message, as a client would keep it."""
    if not stream:
        return ok(post(caller, messages, **fields))["choices"][0]["message"]
    message = {"role": "assistant", "content": ""}
    for chunk in chunks(caller, messages, **fields):
        for key, value in chunk["choices"][0]["delta"].items():
            message[key] = message[key] + value if key in message and key != "role" else value
    return message


def error_of(caller, messages="hi", **fields):
    reply = post(caller, messages, **fields)
    assert reply.status_code != 200, reply.text
    return {"status": reply.status_code, **reply.json()["error"]}
