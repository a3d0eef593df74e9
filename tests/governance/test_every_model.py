"""These find the models that hold user data by themselves, so a new one cannot be forgotten."""

import json

import pytest
from django.apps import apps
from django.db import ProgrammingError, connection, transaction

from agenthost.governance.erasure import erase_tenant, erase_user
from sessions_app.models import EndUser, UserData
from sessions_app.scopes import across_users, transaction_of
from tests.governance.people import BY, PLACES, census, exported, leave_traces, models_with_user_data, tenant
from tests.support.database import everything_stored

# The other models of the three apps that have room for content. None of it is an end user's.
NO_USER_DATA = {"AuditEntry", "Erasure", "SealKey", "Submission", "Tenant", "Webhook"}


@pytest.fixture
def carol(api):
    owner = leave_traces(api, "carol")
    assert all(census(owner).values()), "Teach leave_traces to fill the new model."
    return owner


def test_every_model_with_room_for_content_carries_its_end_user():
    roomy = {
        model
        for app in ("agenthost", "checkpoints_app", "sessions_app")
        for model in apps.get_app_config(app).get_models()
        if {"BinaryField", "JSONField", "TextField"} & {f.get_internal_type() for f in model._meta.fields}
    }
    found = set(models_with_user_data())

    assert {model.__name__ for model in roomy - found} <= NO_USER_DATA
    assert [model for model in found if not issubclass(model, UserData)] == [EndUser]


def test_an_export_holds_every_place_and_nobody_else(api, carol):
    leave_traces(api, "dave")

    everything = json.dumps(exported(carol))

    assert [place for place in PLACES if f"carol-{place}" not in everything] == []
    assert "dave" not in everything


def test_an_export_depends_on_every_model(carol):
    def export_without(model):
        with across_users(write=True), connection.cursor() as cursor:
            if model:
                cursor.execute(f"DELETE FROM {model._meta.db_table}")
            members = exported(carol)
            transaction.set_rollback(True)
        return {
            name: body
            for name, body in members.items()
            if name.startswith(("a-", "spent-", "deliveries.", "actions.", "usage.", "files"))
        }

    whole = export_without(None)

    assert export_without(None) == whole
    others = [model for model in models_with_user_data() if model is not EndUser]
    assert [model for model in others if export_without(model) == whole] == []
    assert exported(carol)["user.json"]["user_id"] == "carol"


def test_erasure_empties_every_model_and_spares_others(api, carol, small_batches):
    dave = leave_traces(api, "dave")
    hers, his = census(carol), census(dave)

    receipt = erase_user(carol, **BY).receipt()

    assert not any(census(carol).values())
    assert b"carol" not in everything_stored()
    assert census(dave) == his
    assert {kind.replace("_", ""): n for kind, n in receipt["deleted"].items()} == {
        name.lower(): n for name, n in hers.items()
    }


def test_erasing_a_tenant_empties_every_model(carol):
    erase_tenant(tenant(), **BY)

    assert not any(census(carol).values())
    assert b"carol" not in everything_stored()


@pytest.mark.postgresql_only
def test_row_security_covers_every_model(api, carol):
    def visible():
        with connection.cursor() as cursor:
            return {
                model.__name__: cursor.execute(f"SELECT count(*) FROM {model._meta.db_table}").fetchone()[0]
                for model in models_with_user_data()
            }

    leave_traces(api, "dave")

    for model in models_with_user_data():
        with pytest.raises(ProgrammingError, match="row-level security"), connection.cursor() as cursor:
            cursor.execute(f"SELECT count(*) FROM {model._meta.db_table}")
    with transaction_of(carol):
        seen = visible()
    assert seen == census(carol)
