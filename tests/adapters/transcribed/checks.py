"""Checks of a scenario's record."""

import json


def says(*texts):
    def check(record):
        assert [got.text for got in record.got] == list(texts)

    return check


def ends(*statuses):
    def check(record):
        assert [got.status for got in record.got] == list(statuses)

    return check


def last_shown(*wanted, never=None):
    def check(record):
        body = json.dumps(record.requests[-1][-1].body)
        assert [text for text in wanted if text not in body] == []
        assert never is None or never not in body

    return check
