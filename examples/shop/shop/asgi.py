import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django_application = get_asgi_application()

from agenthost.handler import with_agenthost  # noqa: E402

application = with_agenthost(django_application, prefix="agents")
