import uuid

import pytest
from django.db import connection

from tests.mounting.project import PASSWORD


@pytest.fixture
def new_database(request, tmp_path):
    def create(name):
        if connection.vendor == "postgresql":
            return request.getfixturevalue("postgres").create_database(f"{name}_{uuid.uuid4().hex}")
        return f"sqlite:///{tmp_path}/{name}.sqlite3"

    return create


@pytest.fixture
def shop(deployment, new_database):
    deployment.env |= {
        "DJANGO_SETTINGS_MODULE": "tests.mounting.shop.settings",
        "SHOP_DATABASE": new_database("shop"),
        "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
    }
    return deployment
