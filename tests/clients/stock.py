"""One chat in each stock client. Each gives a function from the user's next message to the reply."""

import json
import subprocess
from contextlib import contextmanager

import openai

from tests.clients.programs import program
from tests.support.servers import need

LITELLM_KEY = "sk-only-for-these-tests-0123456789"
CODEX_OFFLINE = """check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { apps = false, plugins = false, daemon_updates = false }
"""
LITELLM_OFFLINE = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]


class Failed(Exception):
    """The client told its user of an error."""


def printed(result):
    if result.returncode:
        raise Failed(result.stderr)
    return result.stdout


@contextmanager
def codex(shop, home, user, agent, *, websocket=False):
    with program("codex", home) as cli:
        config = CODEX_OFFLINE + shop.settings("~/.codex/config.toml", user=user, agent=agent)
        cli.write(".codex/config.toml", config + ("supports_websockets = true\n" if websocket else ""))
        cli.env["AGENTHOST_KEY"] = shop.keeping_key
        resume = []

        def say(text, *flags):
            result = cli.run("exec", "--skip-git-repo-check", *flags, *resume, text)
            assert "Falling back from WebSockets" not in result.stderr, result.stderr
            resume[:] = ["resume", "--last"]
            return printed(result)

        yield say


@contextmanager
def llm(shop, home, user, agent, *, responses):
    with program("llm", home) as cli:
        cli.env["LLM_USER_PATH"] = str(home)
        cli.write(
            "extra-openai-models.yaml", shop.settings("extra-openai-models.yaml", user=user, agent=agent)
        )
        printed(cli.run("keys", "set", "agenthost", "--value", shop.keeping_key if responses else shop.key))
        options = ["-m", f"{agent}-responses" if responses else agent]

        def say(text):
            result = cli.run(*options, text)
            options[:] = ["-c"]
            return printed(result)

        yield say


@contextmanager
def litellm_proxy(shop, home):
    with program("litellm", home) as proxy:
        proxy.write("config.yaml", shop.settings("config.yaml"))
        proxy.env |= {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_OFFLINE}
        proxy.env |= {"LITELLM_MASTER_KEY": LITELLM_KEY, "AGENTHOST_KEY": shop.key}
        with proxy.serving(
            "--config", "config.yaml", "--telemetry", "False", health="/health/liveliness"
        ) as url:
            yield url


@contextmanager
def litellm(url, user, agent, *, route, streamed):
    """The openai SDK in front of the proxy, with the retries of both."""
    headers = {"x-agent-user-id": user, **({"x-agent-pauses": "text"} if route == "responses" else {})}
    model = f"bridge/{agent}" if route == "bridge" else f"agents/{agent}"
    history = []

    def respond():
        if streamed:
            response = list(client.responses.create(model=model, input=history, stream=True))[-1].response
        else:
            response = client.responses.create(model=model, input=history)
        if response.error:
            raise Failed(response.error.message)
        history.extend(response.output)
        return response.output_text

    def complete():
        if streamed:
            with client.chat.completions.stream(model=model, messages=history) as stream:
                completion = stream.get_final_completion()
        else:
            completion = client.chat.completions.create(model=model, messages=history)
        history.append(completion.choices[0].message.to_dict())
        return completion.choices[0].message.content

    def say(text):
        history.append({"role": "user", "content": text})
        try:
            return respond() if route == "responses" else complete()
        except openai.APIError as error:
            raise Failed(error.message) from error

    with openai.OpenAI(base_url=f"{url}/v1", api_key=LITELLM_KEY, default_headers=headers) as client:
        yield say


@contextmanager
def ai_sdk(shop, project, user, agent, *, provider, streamed):
    """See node/session.js, which also knows `/regenerate`."""
    given = {"baseURL": f"{shop.url}/v1", "apiKey": shop.key, "user": user, "agent": agent}
    command = [need("node"), "session.js", json.dumps({**given, "provider": provider, "streamed": streamed})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project, encoding="utf-8", **pipes) as node:

        def say(text):
            print(text, file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            if "error" in reply:
                raise Failed(reply["error"])
            return reply["text"]

        try:
            yield say
        finally:
            node.kill()
