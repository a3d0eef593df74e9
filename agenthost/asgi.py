"""The standalone service, for any ASGI server."""

import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")
_django = get_asgi_application()

from agenthost.handler import with_agenthost  # noqa: E402
from agenthost.processes import exit_with_parent  # noqa: E402

application = with_agenthost(_django)
exit_with_parent()
