"""The shop's own tests, which tests/mounting runs with `manage.py test`."""

from django.test import TestCase, TransactionTestCase

import agenthost
from tests.mounting.shop.models import Member


class FromBeforeMounting(TestCase):
    def test_members_and_pages(self):
        Member.objects.create(email="gone@shop.example", is_staff=True).delete()
        self.assertEqual(self.client.get("/admin/login/").status_code, 200)


class WithAgents(TransactionTestCase):
    databases = "__all__"

    def test_a_turn(self):
        self.assertEqual(agenthost.run("counter", "Hi", user="alice").text, "0 member, 0 items")
