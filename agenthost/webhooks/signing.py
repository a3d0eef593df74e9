"""An event as OpenAI shapes it, signed as Standard Webhooks."""

import base64
import hmac
import secrets

from agenthost.protocol.wire import encode
from sessions_app.models import Delivery

_MARK = "whsec_"


def new_secret() -> str:
    return _MARK + base64.b64encode(secrets.token_bytes(32)).decode()


def signed(delivery: Delivery, secret: str, now: int) -> tuple[dict[str, str], bytes]:
    """The headers and the body of an attempt."""
    event = {
        "id": delivery.public_id,
        "object": "event",
        "type": delivery.event,
        "created_at": int(delivery.created_at.timestamp()),
        "data": {"id": delivery.object_id},
    }
    body, key = encode(event), base64.b64decode(secret.removeprefix(_MARK))
    signature = hmac.digest(key, f"{delivery.public_id}.{now}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.public_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    return headers, body
