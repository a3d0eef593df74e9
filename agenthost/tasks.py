"""Celery tasks. They take ids and check again what is due, so any of them may be lost, late or repeated."""

import logging
import threading
from typing import Any

from celery import Task, states

from agenthost.celery import app, has_broker, send_soon
from agenthost.governance import erasure, pruning, renaming
from agenthost.protocol.errors import ApiError
from agenthost.runtime import gate, supervisor
from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.webhooks import attempts
from sessions_app.database import connection

logger = logging.getLogger(__name__)


class DatabaseTask(Task):  # type: ignore[misc]
    autoretry_for, dont_autoretry_for = (Exception,), (ApiError,)
    max_retries, retry_backoff = 3, True
    # Celery would log an exception's text, which may quote a user.
    throws = (Exception,)

    def on_retry(self, *_: Any) -> None:
        connection.close()

    def on_failure(self, error: Exception, *_: Any) -> None:
        if isinstance(error, ApiError):
            logger.error("The task %s was refused. %s", self.name, error.message)
        else:
            logger.error("The task %s failed. The next prune takes it up.", self.name, exc_info=error)

    def after_return(self, *_: Any) -> None:
        connection.close()


class BatchTask(DatabaseTask):
    """One batch of a prune. The last to end finishes the run."""

    def after_return(self, status: str, result: Any, task_id: str, arguments: Any, *_: Any) -> None:
        try:
            pruning.end_batch(arguments[0], failed=status != states.SUCCESS)
        finally:
            connection.close()


def _task(work: Any, name: str, base: type[Task] = DatabaseTask, **options: Any) -> Any:
    return app.task(work, name=f"agenthost.{name}", base=base, shared=False, **options)


def _prune() -> None:
    if started := pruning.start_scheduled():
        run, batches = started
        for batch in batches:
            _BATCH_TASKS[batch.kind].delay(run.id, batch.ids)


def _batch_task(kind: str) -> Any:
    def work(run_id: int, ids: list[int]) -> None:
        pruning.do_batch(run_id, kind, ids)

    return _task(work, kind, BatchTask)


def _erase(erasure_id: int) -> None:
    gate.require()
    erasure.resume(id=erasure_id)


def _deliver(webhook_id: int) -> None:
    with surviving_errors():  # Each delivery's row says when it is tried again.
        attempts.send_due(webhook_id)


def erase_later(erasure_id: int) -> None:
    _later(erase, erasure_id)


def _rename(tenant_id: int) -> None:
    gate.require()
    renaming.carry_on(tenant_id)


def rename_later(tenant_id: int) -> None:
    _later(rename, tenant_id)


def _later(task: Any, row_id: int) -> None:
    """For a web request, which must not wait for the broker or for the work."""
    if has_broker():
        send_soon(task.name, row_id)
    else:
        threading.Thread(target=task.delay, args=[row_id], name=task.name, daemon=True).start()


nudge = _task(supervisor.nudge_all, "nudge", Task)
prune = _task(_prune, "prune", max_retries=0)  # The schedule is its retry.
erase = _task(_erase, "erase")
rename = _task(_rename, "rename")
deliver = _task(_deliver, "deliver", Task)
_BATCH_TASKS = {kind: _batch_task(kind) for kind in pruning.KINDS}
