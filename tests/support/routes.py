"""What the routers serve."""

import re


def served(router):
    """Each method and route, with its parameters written `<name>`."""
    return [
        (method.upper(), re.sub(r"<\w+:", "<", str(url.pattern)))
        for url in router.urls
        for method in url.callback.actions
        if method != "head"
    ]
