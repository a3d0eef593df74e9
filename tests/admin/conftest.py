"""This file is imported before Django is set up, so its fixtures import late."""

import pytest


@pytest.fixture
def admin():
    from tests.support.admin import operator

    return operator("root", "administrator")


@pytest.fixture
def ours(api):
    from tests.support.admin import MARKUP, busy_tenant

    return busy_tenant(api, "ours", MARKUP)


@pytest.fixture
def theirs(api):
    from tests.support.admin import busy_tenant

    return busy_tenant(api, "theirs", "theirs")
