"""The standalone service, for any ASGI server. `serve` uses it too where ASGI_APPLICATION is not set."""

import gc
import os

from django.core.asgi import get_asgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")
_django = get_asgi_application()

from agenthost.handler import with_agenthost  # noqa: E402
from agenthost.server.processes import exit_with_parent  # noqa: E402
from agenthost.server.startup import is_standalone  # noqa: E402

_prefix = "" if is_standalone() else get_resolver().reverse("agenthost-liveness").removesuffix("liveness")
application = with_agenthost(_django, _prefix)
exit_with_parent()
# Walking every imported object stalls all streams for tens of milliseconds, and a history is
# thousands of small objects that each count towards the next walk.
gc.freeze()
gc.set_threshold(20_000)
