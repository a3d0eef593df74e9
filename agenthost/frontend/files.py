"""The chat page's files, for the host and for any other site that serves them."""

from pathlib import Path

FOLDER = Path(__file__).parent / "page"


def security_policy(host: str = "") -> str:
    """The page's Content-Security-Policy. `host` is the API's origin, if that is not the page's own."""
    servers = f"'self' {host}".strip()
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self'; connect-src {servers}; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
