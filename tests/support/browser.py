"""Real Chromium, for one `with` block."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import need

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    # Whatever the flags above miss finds no address.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread until the block ends, which the ORM refuses."""
    program = need("chromium")
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser,
    ):
        yield browser


@contextmanager
def page_in(browser, base_url=None, **options):
    """A page. `options` are those of Playwright's `new_context`, such as `color_scheme`.

    The block fails if a script threw, or if the page asked for anything beyond loopback.
    """
    faults = []

    def note_outside(request):
        url = urlsplit(request.url)
        if url.scheme in ("http", "https") and url.hostname not in ("127.0.0.1", "localhost"):
            faults.append(f"The page asked for {request.url}")

    options = {"base_url": base_url, "viewport": {"width": 1360, "height": 860}, **options}
    with browser.new_context(**options) as context:
        context.set_default_timeout(60_000)
        context.on("request", note_outside)
        context.on("weberror", lambda fault: faults.append(f"A script threw: {fault.error}"))
        yield context.new_page()
    assert not faults, faults


@contextmanager
def browser_page(base_url=None, **options):
    """A page in a browser of its own. Use it in a sync test, and the ORM before or after the block."""
    with chromium() as browser, page_in(browser, base_url, **options) as page:
        yield page
