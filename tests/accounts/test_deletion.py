import logging
from contextlib import suppress
from datetime import timedelta

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db import OperationalError, transaction
from django.db.models.deletion import Collector
from django.utils import timezone

import agenthost
from agenthost.api import account_deletion
from agenthost.governance import accounts, erasure, holds, policy
from agenthost.models import DeletedAccount, Erasure
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import across_users
from tests.accounts.browsers import SIGNED_OUT, browser, customer, seen
from tests.durability.ledger import tables
from tests.governance.people import BY, exported, owner_of
from tests.support.database import new_key, prune_now, rows

ERASING = (409, "erasure_in_progress")


def talk(user, **options):
    return agenthost.run("whoami", "hi", user=user, conversation="talk", **options)


def stored():
    return {user.user_id for user in rows(EndUser)}


def delete_and_die(account, monkeypatch):
    """The deletion commits, and its process goes no further."""
    with monkeypatch.context() as patch:
        patch.setattr(account_deletion, "_after_commit", lambda: None)
        User.objects.filter(pk=account.pk).delete()


def through_a_proxy(account):
    class Buyer(User):
        class Meta:
            proxy, app_label = True, "auth"

    try:
        Buyer.objects.filter(pk=account.pk).delete()
    finally:
        del apps.all_models["auth"]["buyer"]
        apps.clear_cache()


def in_a_transaction(account):
    with transaction.atomic():
        account.delete()
        assert Erasure.objects.count() == 0


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(account_deletion, "WAIT_SECONDS", 120)


@pytest.mark.parametrize("delete", [User.delete, through_a_proxy, in_a_transaction])
def test_deleting_an_account_erases_its_data_and_nobody_elses(api, ann, delete):
    page, bob, pk = browser(api, ann), customer("bob"), ann.pk
    seen(page), talk(bob.pk), talk(pk, tenant="other")

    delete(ann)

    assert {(user.user_id, user.tenant_id) for user in rows(EndUser)} == {
        (owner.user_id, owner.tenant_id) for owner in (owner_of(str(bob.pk)), owner_of(str(pk), "other"))
    }
    assert [(one.actor, one.receipt()["status"]) for one in Erasure.objects.all()] == [
        ("django", "completed")
    ]
    assert [note.user_id for note in DeletedAccount.objects.all()] == [""]
    assert seen(page) == SIGNED_OUT


def test_many_accounts_go_at_once_and_one_without_turns_is_no_error(caplog):
    for name in "abc":
        talk(customer(name).pk)
    customer("idle")

    User.objects.all().delete()

    assert (stored(), Erasure.objects.exclude(finished_at=None).count()) == (set(), 3)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert Collector("default").can_fast_delete(DeletedAccount.objects.all()), "Other models stay quick."


def test_a_rollback_erases_nothing(ann):
    talk(ann.pk)

    with transaction.atomic():
        with suppress(ZeroDivisionError), transaction.atomic():
            User.objects.filter(pk=ann.pk).delete()
            raise ZeroDivisionError
        customer("bob").delete()
    prune_now()

    assert stored() == {str(ann.pk)}


def test_without_the_setting_an_account_is_no_end_user(ann, settings):
    talk(pk := ann.pk)
    settings.AGENTHOST_IDENTITY = "api_key"

    ann.delete()

    assert (stored(), DeletedAccount.objects.count()) == ({str(pk)}, 0)


def test_an_outage_is_logged_and_a_prune_does_the_erasure(ann, monkeypatch, caplog):
    def fail(*_, **__):
        raise OperationalError

    talk(pk := ann.pk)
    with monkeypatch.context() as patch:
        patch.setattr(erasure, "erase_user", fail)
        ann.delete()
        assert "is not erased yet" in caplog.text
        DeletedAccount.objects.update(deleted_at=timezone.now() - 30 * accounts.LATE)
        assert (prune_now().failures, stored()) == (1, {str(pk)})

    assert (prune_now().failures, stored(), DeletedAccount.objects.count()) == (0, set(), 0)


@pytest.mark.parametrize("way", ["browser", "key", "python"])
def test_after_a_crash_a_new_account_with_the_id_starts_empty_and_keeps_its_own(api, ann, monkeypatch, way):
    talk(ann.pk)
    delete_and_die(ann, monkeypatch)
    heir = customer("heir", pk=ann.pk)

    if way == "python":
        assert talk(heir.pk).text == f'["{heir.pk}", 0]'
    else:
        caller = browser(api, heir) if way == "browser" else api.user(str(heir.pk), key=new_key())
        assert seen(caller) == (str(heir.pk), 0)
    prune_now()

    assert seen(browser(api, heir)) == (str(heir.pk), 2)


def test_an_account_that_gets_a_lost_ones_key_sees_none_of_its_data(api, ann):
    talk(ann.pk)
    with across_users():
        EndUser.objects.named("default", str(ann.pk)).update(created_at=timezone.now() - timedelta(days=2))

    assert seen(browser(api, ann)) == seen(api.user(str(ann.pk), key=new_key())) == (409, "user_id_reused")
    with pytest.raises(agenthost.ApiError, match="date_joined"):
        talk(ann.pk)

    User.objects.update(date_joined=timezone.now() - timedelta(days=3))
    assert seen(browser(api, ann)) == (str(ann.pk), 2)
    User.objects.update(date_joined=timezone.now())
    agenthost.erase_user(ann.pk, reason="Of a lost account")
    assert seen(browser(api, ann)) == (str(ann.pk), 0)


def test_what_a_late_task_stores_for_a_deleted_account_is_erased_too(api, ann):
    pk = ann.pk
    ann.delete()

    talk(pk)
    prune_now()
    assert stored() == set()

    talk(pk)
    assert seen(browser(api, customer("heir", pk=pk))) == (str(pk), 0)


def test_a_note_is_dropped_after_a_day(ann):
    ann.delete()
    DeletedAccount.objects.update(deleted_at=timezone.now() - accounts.LATE - timedelta(hours=2))

    prune_now()

    assert DeletedAccount.objects.count() == 0


def test_a_hold_keeps_the_data_from_everyone_but_operators_until_its_release(api, ann):
    first, pk = talk(ann.pk), ann.pk
    holds.place(owner := owner_of(str(pk)), **BY)

    ann.delete()
    heir = browser(api, customer("heir", pk=pk))
    prune_now()

    assert (seen(heir), heir.http.get(f"/responses/{first.id}").status_code) == (ERASING, 404)
    assert first.id in str(exported(owner))
    assert Erasure.objects.get().receipt()["status"] == "pending"

    holds.release(owner, **BY)

    assert (rows(Turn), Erasure.objects.get().receipt()["status"]) == ([], "completed")
    assert seen(heir) == (str(pk), 0)


def test_a_restore_does_not_undo_an_erasure_that_waits_for_a_hold(api, ann):
    talk(pk := ann.pk)
    holds.place(owner := owner_of(str(pk)), **BY)
    backup = tables.back_up()
    ann.delete()

    tables.restore(api, backup)
    tables.reconcile(api)

    assert [user.erasing for user in rows(EndUser)] == [True]
    holds.release(owner, **BY)
    assert stored() == set()


@pytest.mark.parametrize("erased_before", [False, True])
def test_a_suspension_ends_with_its_account_whose_id_may_be_given_again(api, ann, erased_before):
    talk(pk := ann.pk)
    policy.suspend_user(owner := owner_of(str(pk)), True, **BY)
    if erased_before:
        erasure.erase_user(owner, **BY)

    ann.delete()

    assert talk(User.objects.create_user("heir", pk=pk).pk).status == "completed"
