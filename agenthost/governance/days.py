"""The days that operators name. Each is a UTC day."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from agenthost.governance.errors import Refused


def checked_day(param: str, value: Any) -> date | None:
    """None if it was left out."""
    if value is None or isinstance(value, date):
        return value
    if isinstance(value, str) and re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
        with suppress(ValueError):
            return date.fromisoformat(value)
    raise Refused(400, "invalid_value", f"'{param}' must be a day such as 2026-01-31.", param=param)
