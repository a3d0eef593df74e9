from django.core.asgi import get_asgi_application

django_application = get_asgi_application()

from agenthost.handler import with_agenthost  # noqa: E402


async def shop(scope, receive, send):
    """Django, and WebSockets of the project's own, which say their path."""
    if scope["type"] != "websocket":
        await django_application(scope, receive, send)
        return
    await receive()
    await send({"type": "websocket.accept"})
    await send({"type": "websocket.send", "text": scope["path"]})
    await receive()


application = with_agenthost(shop, prefix="agents")
