"""Times each admin page on a database and on one ten times its size, in turns, for three operators."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

import django
from django.core.management import call_command
from django.db import connection, reset_queries
from django.test.utils import CaptureQueriesContext

from tests.bench import report
from tests.bench.report import goal
from tests.support.servers import Postgres

# The tenant in which each is an administrator.
OPERATORS = {"all tenants": None, "a large tenant": "default", "a dormant tenant": "dormant"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument(
        "--turns", type=int, default=1_000_000, help="In the larger one. A multiple of 20,000."
    )
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="agenthost-bench-"))
        names, url = [f"{folder}/small", f"{folder}/large"], f"sqlite:///{folder}/small"
        if options.database == "postgresql":
            cluster, names = stack.enter_context(Postgres()), ["small", "large"]
            url, _ = map(cluster.create_database, names)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="agenthost.settings", DATABASE_URL=url, AGENTHOST_DATA_DIR=folder
        )
        django.setup()
        sizes = dict(zip(names, (options.turns // 10, options.turns), strict=True))
        compare({name: prepare(name, turns) for name, turns in sizes.items()}, options.rounds)


def use(name):
    connection.close()
    connection.settings_dict["NAME"] = name


def prepare(name, turns):
    """Fill one database, and return a client and a path for each page."""
    from tests.bench.filling import fill
    from tests.support.admin import operator

    use(name)
    call_command("migrate", verbosity=0)
    started = time.perf_counter()
    fill(turns, turns // 10)
    print(
        f"Filled {turns:,} turns of {turns // 10:,} users in {time.perf_counter() - started:.0f} s",
        flush=True,
    )
    requests = {}
    for number, (who, tenant) in enumerate(OPERATORS.items()):
        client = operator(f"operator-{number}", "administrator", tenant)
        paths = pages(tenant or "default", 50 if tenant == "dormant" else turns // 20, everywhere=not tenant)
        requests |= {(who, page): (client, path) for page, path in paths.items()}
    return requests


def pages(tenant_name, user, *, everywhere):
    from sessions_app.models import Tenant
    from tests.support.admin import path_of

    tenant = Tenant.objects.get(name=tenant_name).id
    ids = {"tenant_id": tenant, "user_id": user, "session_id": 2 * user}
    lists = ("index", "users", "sessions", "approvals", "failures", "audit")
    others = ("tenants", "tenant", "user", "user_actions", "session", "erasures", "keys", "user_erase")
    paths = {name: path_of(name, ids) for name in (*lists, *others)}
    if everywhere:
        paths |= {name: path_of(name) for name in ("pruning", "operators")}
        paths |= {f"{name} of a tenant": path_of(name, tenant=tenant) for name in lists}
    paths |= {f"users, {state}": path_of("users", state=state) for state in ("held", "suspended")}
    paths |= {f"audit, {action}": path_of("audit", action=action) for action in ("approval.denied", "export")}
    paths |= {
        "audit of a user": path_of("audit", subject=user),
        "sessions of a user": path_of("sessions", user=user),
    }
    filters = {"agent": "support", "days": 7}, {"agent": "nobody"}, {"days": 1}, {"status": "running"}
    paths |= {f"sessions, {' '.join(map(str, one.values()))}": path_of("sessions", **one) for one in filters}
    searched = {"users": f"user-{user}", "sessions": f"talk-{2 * user}", "failures": f"resp_{10 * user - 9}"}
    searched |= dict.fromkeys(("approvals", "audit"), f"user-{user}")
    paths |= {f"{name}, searched": path_of(name, q=term) for name, term in searched.items()}
    reversing = {"users": "3", "sessions": "7", "approvals": "-4", "failures": "4"}
    paths |= {f"{name}, reversed": path_of(name, o=order) for name, order in reversing.items()}
    terms = {"user-": "", "talk-": 2 * user, "resp_": 10 * user, "call-": 10 * user}
    return paths | {f"search {kind}": path_of("search", s=f"{kind}{n}") for kind, n in terms.items()}


def compare(databases, rounds):
    small, large = databases
    times, queries = {}, {}
    for _ in range(rounds):
        for name, requests in databases.items():
            use(name)
            for page, (client, path) in requests.items():
                reset_queries()  # The log holds 9,000, and then stops counting.
                with CaptureQueriesContext(connection) as captured:
                    started = time.perf_counter()
                    status = client.get(path).status_code
                    times.setdefault((name, page), []).append(time.perf_counter() - started)
                if status != (302 if page[1] in ("search talk-", "search resp_", "search call-") else 200):
                    sys.exit(f"{path} answered {status} for the operator of {page[0]}.")
                queries[name, page] = len(captured)
    print(f"{'operator of':18}{'page':26}{'small ms':>9}{'large ms':>9}{'ratio':>7}  queries")
    ratios = []
    for page in databases[small]:
        before, after = (1000 * median(times[name, page]) for name in databases)
        ratios.append(after / before)
        counts = f"{queries[small, page]}, {queries[large, page]}"
        print(f"{page[0]:18}{page[1]:26}{before:9.1f}{after:9.1f}{ratios[-1]:7.2f}  {counts}")
    goal("the worst page's time at ten times the size, as a ratio", max(ratios), most=2)
    if differing := [page for page in databases[small] if queries[small, page] != queries[large, page]]:
        sys.exit(f"These pages make more or fewer queries at ten times the size: {differing}")


if __name__ == "__main__":
    report.run(main)
