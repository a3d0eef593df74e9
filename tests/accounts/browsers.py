"""Accounts, and what their browsers send."""

import json

from django.conf import settings
from django.contrib.auth import get_user_model
from django.middleware.csrf import CSRF_SESSION_KEY
from django.test import Client

from tests.support.client import refusal, text

TOKEN = "t" * 32
SIGNED_OUT, FORGED = (401, "invalid_credentials"), (403, "csrf_failed")


def customer(name, **fields):
    return get_user_model().objects.create_user(name, f"{name}@shop.example", "a password", **fields)


def cookies_of(account, **options):
    client = Client()
    client.force_login(account, options.get("backend", "django.contrib.auth.backends.ModelBackend"))
    session = client.session
    if settings.CSRF_USE_SESSIONS:
        session[CSRF_SESSION_KEY] = TOKEN
        session.save()
        return f"{settings.SESSION_COOKIE_NAME}={session.session_key}"
    return f"{settings.SESSION_COOKIE_NAME}={session.session_key}; {settings.CSRF_COOKIE_NAME}={TOKEN}"


def browser(api, account, headers=None, **options):
    """A page of the site itself. A header that is None is left out."""
    sent = {"cookie": cookies_of(account, **options), "x-csrftoken": TOKEN, "origin": api.url} | (
        headers or {}
    )
    return api.user(headers={name: value for name, value in sent.items() if value is not None})


def seen(caller):
    """The user id and the length of the history that the agent is given, or the refusal."""
    reply = caller.post(conversation="talk")
    return tuple(json.loads(text(reply.json()))) if reply.status_code == 200 else refusal(reply)
