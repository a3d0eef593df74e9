"""Every test runs against the database that `--database` names, which is emptied after each."""

import gc
import os
import tempfile
import time
from contextlib import ExitStack
from unittest.mock import patch

import django
import pytest
from django.conf import settings
from django.test import override_settings
from hypothesis import settings as hypothesis_settings

from tests.support import certificates
from tests.support.live import LiveServer
from tests.support.processes import Deployment
from tests.support.servers import Postgres, Redis, find_program

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
POSTGRES = pytest.StashKey()
# These test SQL, locks, row-level security or stored data. Everything twice would not fit into CI's time.
LEAN_ON_THE_DATABASE = (
    *("accounts/test_deletion", "api/test_bad_input", "api/test_isolation", "checkpoints_app/test_pruning"),
    *("durability/", "feedback/", "files/test_api", "files/test_governance", "mounting/test_database"),
    *(f"governance/test_{name}" for name in ("audit", "erasure", "every_model", "holds", "policy", "usage")),
    *("neighbours/test_text", "quick/test_governance", "quick/test_stores", "release/test_upgrades"),
    *("replays/test_matching", "replays/test_retries", "reviews/", "runtime/", "sessions_app/"),
    *("steps/test_operators", "versions/", "webhooks/"),
)
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
}


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgresql"], default="sqlite")
    about = "Fewer generated cases, fewer repeats on PostgreSQL, and no test marked `thorough`."
    parser.addoption("--short", action="store_true", help=about)


def pytest_configure(config):
    resources = ExitStack()
    config.add_cleanup(resources.close)
    # A developer's own configuration must never point the tests at real data.
    if settings.configured:
        pytest.exit("Unset DJANGO_SETTINGS_MODULE. The tests empty whichever database they are given.", 4)
    for name in list(os.environ):
        ours = name.startswith(("AGENTHOST_", "FOUNDRY_")) and not name.startswith("AGENTHOST_TEST_")
        if ours or name in ("DATABASE_URL", "CELERY_BROKER_URL", "PORT"):
            del os.environ[name]
    folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="agenthost-tests-"))
    os.environ.update(QUIET, AGENTHOST_DATA_DIR=folder, DJANGO_SETTINGS_MODULE="agenthost.settings")
    if config.getoption("database") == "postgresql":
        if not find_program("initdb"):
            pytest.exit("Skipped every test on PostgreSQL, which is not installed.", int("CI" in os.environ))
        config.stash[POSTGRES] = resources.enter_context(Postgres())
        os.environ["DATABASE_URL"] = config.stash[POSTGRES].create_database("agenthost")
        os.environ["AGENTHOST_LEDGER_URL"] = f"sqlite:///{folder}/ledger.sqlite3"
    django.setup()
    speed_up(resources)
    # xdist's workers would otherwise load these settings before they have a database of their own.
    del os.environ["DJANGO_SETTINGS_MODULE"]


def speed_up(resources):
    """Only this process. Those that a test starts run as a user's do."""
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    settings.SERVESTATIC_AUTOREFRESH = True  # Each of Django's test clients would list every static file.
    certificates.read_once(resources)
    gc.set_threshold(20_000)  # As agenthost.asgi will, but before the tests import five frameworks.


def pytest_collection_modifyitems(config, items):
    """Leave out, rather than skip, what belongs to the other database's run."""
    on_postgresql, is_short = config.getoption("database") == "postgresql", config.getoption("short")

    def is_wanted(item):
        if item.get_closest_marker("sqlite_only" if on_postgresql else "postgresql_only"):
            return False
        if is_short and item.get_closest_marker("thorough"):
            return False
        if not (on_postgresql and is_short) or item.get_closest_marker("postgresql_only"):
            return True
        return item.nodeid.removeprefix("tests/").startswith(LEAN_ON_THE_DATABASE)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_runtest_setup():
    """Usage and its limits are counted by UTC day, so no test starts just before one ends."""
    if (left := -time.time() % 86_400) < 90:
        time.sleep(left + 1)


@pytest.fixture(scope="session", autouse=True)
def migrated(django_db_blocker):
    from django.core.management import call_command

    # Turns commit on other threads and in other processes, so tests cannot run inside a transaction.
    with django_db_blocker.unblock():
        call_command("migrate", verbosity=0)
        yield


@pytest.fixture(scope="session")
def django_db_setup(migrated):
    """pytest-django's `db` then uses this run's database, in a transaction that it rolls back."""


@pytest.fixture(autouse=True)
def clean_slate(migrated, request):
    from agenthost.agents import registry
    from tests.support.database import empty_database, forget_process_state

    yield
    registry.agents.clear()
    registry.lifespans.clear()
    forget_process_state() if "db" in request.fixturenames else empty_database()


@pytest.fixture(scope="session")
def live(migrated):
    from agenthost.agents import registry

    # With an agent in the registry, the application does not load the demo agents.
    with patch.dict(registry.agents, placeholder=None), override_settings(SERVESTATIC_AUTOREFRESH=False):
        from agenthost.asgi import application

    server = LiveServer(application)
    yield server
    server.stop()


@pytest.fixture
def api(live, clean_slate, monkeypatch):
    """A host in this process, over real HTTP, that serves whatever the test registers.

    It also works the background queue. Only the broker's nudge is replaced, by a direct call.
    """
    from agenthost.runtime import supervisor as module

    async def start():
        module.supervisor().take_background_turns()

    async def stop():
        await module.supervisor().close()

    monkeypatch.setattr(module, "nudge_workers", lambda: module.supervisor().nudge())
    live.call(start())
    yield live
    live.call(stop())


@pytest.fixture
def is_short(request):
    return request.config.getoption("short")


@pytest.fixture
def alice(api):
    return api.user("alice")


@pytest.fixture
def bob(api):
    return api.user("bob")


@pytest.fixture
def deployment(tmp_path, clean_slate):
    """Real processes on the test's database, so that the test can look into it."""
    with Deployment(tmp_path) as started:
        yield started


@pytest.fixture
def postgres(request):
    """The cluster behind `--database=postgresql`. Mark the test `postgresql_only`."""
    return request.config.stash[POSTGRES]


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def busy_process(monkeypatch):
    """As if other users had just been served, so that each user's rate of bytes applies."""
    monkeypatch.setattr("sessions_app.budget._Callers.has_only", lambda *_: False)
