"""A password that is typed as the admin's user name."""

import logging
from importlib import import_module
from io import StringIO

import pytest
from axes.models import AccessAttempt, AccessFailureLog, AccessLog
from django.apps import apps
from django.core.management import call_command
from django.db import connection

from tests.support.admin import PASSWORD, grant_of, log_in, visitor

TABLES = (AccessAttempt, AccessFailureLog, AccessLog)


def fail(name, times=1):
    return [log_in(visitor(), name, "wrong").status_code for _ in range(times)]


def test_it_locks_like_an_account_and_is_neither_stored_nor_logged(caplog):
    caplog.set_level(logging.DEBUG, "axes")
    grant_of("sam", "viewer")
    assert fail(PASSWORD, 6) == fail("sam", 6) == [200] * 4 + [429] * 2
    assert fail("nobody") == [200]
    visitor().post(
        "/admin/login/", {"username": PASSWORD, "password": "x"}, query_params={"username": PASSWORD}
    )
    assert "Locking out" in caplog.text
    assert PASSWORD not in caplog.text
    stored = [model._base_manager.values() for model in apps.get_models()]
    assert PASSWORD not in str([list(rows) for rows in stored])


@pytest.mark.sqlite_only
def test_its_digest_depends_on_the_secret(settings):
    fail(PASSWORD)
    settings.SECRET_KEY_FALLBACKS = [settings.SECRET_KEY]
    settings.SECRET_KEY = "another secret " * 4
    fail(PASSWORD)
    assert len({attempt.username for attempt in AccessAttempt.objects.all()}) == 2


@pytest.mark.sqlite_only
@pytest.mark.parametrize("command", [["axes_reset_username"], ["axes_reset_ip_username", "127.0.0.1"]])
def test_one_accounts_lock_can_be_lifted(command):
    for name in ("sam", "ann"):
        grant_of(name, "viewer")
        fail(name, 5)
    call_command(*command, "sam", stdout=StringIO())
    assert [log_in(visitor(), name).status_code for name in ("sam", "ann")] == [302, 429]


@pytest.mark.sqlite_only
def test_a_login_forgets_the_accounts_failures():
    grant_of("sam", "viewer")
    fail("sam", 4)
    assert log_in(visitor(), "sam").status_code == 302
    assert not AccessAttempt.objects.exists()


@pytest.mark.parametrize(("urls", "left"), [("agenthost.urls", 0), ("shop.urls", 1)])
def test_migrating_forgets_old_attempts_unless_axes_is_a_mounting_projects(settings, urls, left):
    AccessAttempt.objects.create(username=PASSWORD, failures_since_start=1)
    AccessFailureLog.objects.create(username=PASSWORD)
    AccessLog.objects.create(username=PASSWORD)
    settings.ROOT_URLCONF = urls
    [operation] = import_module("agenthost.migrations.0002_forget_login_attempts").Migration.operations
    with connection.schema_editor() as editor:
        operation.code(apps, editor)
    assert [model.objects.count() for model in TABLES] == [left] * 3
