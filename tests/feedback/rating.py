"""Rating a response, and reading the operators' lists."""

import json

from tests.governance.people import command
from tests.support.client import ok


def route(response):
    return f"/responses/{response['id']}/feedback"


def rate(caller, response, rating="down", **fields):
    ok(caller.http.post(route(response), json={"rating": rating, **fields}))
    return response


def listed(name="feedback", *arguments):
    return [json.loads(line) for line in command(name, "--json", *arguments).splitlines()]
