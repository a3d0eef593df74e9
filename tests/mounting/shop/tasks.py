"""The shop's own Celery app."""

import os
from pathlib import Path

from celery import Celery

import agenthost

app = Celery("shop", broker=os.environ["SHOP_BROKER"])


@app.task(name="digest")
def digest(member_id, out):
    Path(out).write_text(agenthost.run("loops", "Hi", user=member_id).text)
