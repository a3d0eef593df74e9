"""A service that a tool needs the user's consent for, and the ways in which MCP asks for it."""

import mcp_types as types
from mcp import MCPError, UrlElicitationRequiredError

from tests.support.client import items


class Login:
    def __init__(self):
        self.links, self.visited = [], set()

    def ask(self):
        self.links.append(f"https://login.example/consent?state={len(self.links)}")
        return types.ElicitRequestURLParams(message="Sign in.", url=self.links[-1], elicitation_id="1")

    def visit(self, link):
        assert link in self.links
        self.visited.add(link)


def asks_by_error(login):
    """MCP 2025-11-25. The server remembers who has consented."""

    async def handle(context, params):
        if not login.visited:
            raise UrlElicitationRequiredError([login.ask()])

    return handle


def asks_for_input(login):
    """MCP 2026-07-28. The server knows the consent only by the state that comes back."""

    async def handle(context, params):
        assert context.session.client_capabilities.elicitation.url is not None
        if params.request_state and params.request_state not in login.links:
            raise MCPError(types.INVALID_PARAMS, "The state has expired.")
        if params.request_state in login.visited and params.input_responses["login"].action == "accept":
            return None
        request = types.ElicitRequest(params=login.ask())
        return types.InputRequiredResult(input_requests={"login": request}, request_state=login.links[-1])

    return handle


def only_link(response):
    assert response["status"] == "incomplete", response["error"]
    (request,) = items(response, "oauth_consent_request")
    assert request["server_label"] == "shop"
    return request["consent_link"]
