"""Encrypts what 1.0.0 stored. Only this file can read that format.

It works in batches and may be killed: a value's first byte says whether it is converted, so a second run
passes over those. A sealed value of 1.0.0 is a signature of its place and data, and then the data.
"""

import json
import logging
import time
from contextlib import suppress

from django.db import connection, migrations
from django.db.models import Value
from django.db.models.functions import Length

from sessions_app import codec, cursors, keyring, rewriting, wal
from sessions_app.scopes import Owner, across_users

logger = logging.getLogger("agenthost.migrate")
BATCH_ROWS, BATCH_BYTES = 2000, 16 * 2**20
SIGNATURE = 36
TYPES = {bytes: "bytea", memoryview: "bytea", int: "bigint"}
OWNER = (
    "end_user_id",
    "end_user__tenant_id",
    "end_user__tenant__name",
    "end_user__user_id",
    "end_user__data_key",
)
IN_SESSION = ("session_id", "session__agent", "session__kind", "session__key")


class Converter:
    """Each method takes one row's values, and returns its new ones by column."""

    def __init__(self):
        self.keys, self.unverified = keyring.load(), 0

    def enduser(self, row):
        key = row["data_key"] or codec.new_user_key(self.keys, row["tenant__name"], row["user_id"])
        return {"data_key": key, "uid": self._uid("user", row)}

    def session(self, row):
        uid, names = self._uid("session", row), (row["agent"], row["kind"], row["key"])
        return {
            "uid": uid,
            **self._field(row, "stamp", f"session/stamp/{uid}/{'/'.join(names)}", (*names, "stamp")),
            **self._field(
                row, "metadata", f"session/metadata/{uid}", is_object=row["kind"] == "conversation"
            ),
        }

    def formermetadata(self, row):
        uid = self._uid("former metadata", row)
        return {"uid": uid, **self._field(row, "metadata", f"former metadata/{row['session_id']}/{uid}")}

    def turn(self, row):
        where = f"{row['session_id']}/{row['response_id']}"
        has_state = row["stored"] and not row["expired"] and not row["stale_since"]
        return {
            **self._field(row, "request", f"turn/request/{where}/"),
            **self._field(row, "ending", f"turn/ending/{where}"),
            **self._field(row, "exception", f"turn/exception/{where}"),
            **self._field(row, "state", f"turn/state/{where}", in_session(row, "state"), is_object=has_state),
            **self._field(row, "handover", f"turn/handover/{where}", in_session(row, "handover")),
        }

    def item(self, row):
        place, size = f"item/{row['turn_id']}/{row['source']}/{row['public_id']}", len(row["body"])
        return {"size": size, **self._field(row, "body", place, compress=size >= 16 * 2**10)}

    def approval(self, row):
        values = {}
        for name in ("item", "ref", "result"):
            place = f"approval/{name}/{row['session_id']}/{row['public_id']}"
            values |= self._field(row, name, place, in_session(row, name, row["public_id"]))
        return values

    def memory(self, row):
        uid, digest = self._uid("memory", row), row["key_digest"]
        with suppress(ValueError, LookupError, TypeError):
            key = json.loads(bytes(row["entry"])[SIGNATURE:])[0]
            digest = codec.digest(owner_of(row), "memory", row["agent"], key)
        entry = self._field(row, "entry", f"memory/{uid}", (row["agent"], "memory", row["key_digest"]))
        return {"uid": uid, "key_digest": digest, "folder": None, **entry}

    def eventbatch(self, row):
        """1.0.0 stored server-sent events, whose JSON is each on one line."""
        lines = (line[6:] for line in as_bytes(row["events"]).split(b"\n") if line.startswith(b"data: "))
        row = {**row, "events": b"[%b]" % b",".join(lines)}
        return self._field(row, "events", f"events/{row['turn_id']}/{row['first']}/{row['last']}")

    def checkpoint(self, row):
        where, decoding = (
            f"{row['session_id']}/{row['position']}",
            (row["version"], row["codec"], str(row["bases"])),
        )
        place = f"checkpoint/payload/{where}/{row['version']}/{row['bases']}/{row['codec']}"
        seal = in_session(row, "checkpoint", row["position"], *decoding)
        values = self._field(row, "payload", place, seal, compress=False)
        label = self._field(row, "label", f"checkpoint/label/{where}")
        return {**values, **label, "stored_size": len(values["encrypted_payload"])}

    def _uid(self, kind, row):
        """The same if a backup of 1.0.0 is migrated again, so that the ledger still finds the row."""
        return keyring.derived_id(self.keys, kind, row["id"], str(row.get("created_at")))

    def _field(self, row, name, place, seal=None, *, compress=True, is_object=False):
        """With `is_object`, an empty value stands for an empty object, which is now stored as one."""
        owner, data = owner_of(row), as_bytes(row[name])
        if data and not is_converted(data):
            if seal:
                signature, data = data[:SIGNATURE], data[SIGNATURE:]
                if not keyring.verify(self.keys, (owner.tenant, owner.user_id, *seal), data, signature):
                    # It is kept, under a place at which nothing reads it, so it stays refused.
                    place, self.unverified = f"unverified/{place}", self.unverified + 1
            data = codec.encode(owner, place, data, compress=compress)
        elif is_object and not data:
            data = codec.encode(owner, place, b"{}")
        return {f"encrypted_{name}": data}


# For each model: its content, and what else its converter reads.
TABLES = {
    "sessions_app.enduser": ((), ("data_key", "tenant__name", "user_id", "created_at")),
    "sessions_app.session": (("stamp", "metadata"), ("agent", "kind", "key", "created_at")),
    "sessions_app.formermetadata": (("metadata",), ("session_id",)),
    "sessions_app.turn": (
        ("request", "ending", "exception", "state", "handover"),
        ("response_id", "stored", "expired", "stale_since", *IN_SESSION),
    ),
    "sessions_app.item": (("body",), ("turn_id", "source", "public_id")),
    "sessions_app.approval": (("item", "ref", "result"), ("public_id", *IN_SESSION)),
    "sessions_app.memory": (("entry",), ("agent", "key_digest")),
    "sessions_app.eventbatch": (("events",), ("turn_id", "first", "last")),
    "checkpoints_app.checkpoint": (
        ("payload", "label"),
        ("position", "version", "codec", "bases", *IN_SESSION),
    ),
}


def as_bytes(value):
    return value.encode() if isinstance(value, str) else bytes(value)


def is_converted(value):
    """1.0.0's values start with text, or with the NUL of a key's id."""
    return value[:1] in (codec.PLAIN, codec.COMPRESSED)


def in_session(row, *what):
    return (row["session__agent"], row["session__kind"], row["session__key"], *what)


def owner_of(row):
    user, tenant_id, tenant, user_id, key = (row[name] for name in OWNER)
    return Owner(id=user, tenant_id=tenant_id, tenant=tenant, user_id=user_id, data_key=bytes(key))


def last_of_batch(rows, content):
    """The id at which the next batch ends, or None if no row is left."""
    last, room = None, BATCH_BYTES
    for row_id, size in rows.values_list("id", sum(map(Length, content), Value(0)))[:BATCH_ROWS]:
        if room > 0:
            last, room = row_id, room - size
    return last


def convert_table(model, convert, content, others):
    name, rows = (
        str(model._meta.verbose_name_plural).replace("batchs", "batches"),
        model.objects.order_by("id"),
    )
    columns = ("id", *content, *others, *(OWNER if content else ()))
    with across_users():
        total = rows.count()
    after, done, told_at = 0, 0, 0.0
    while done < total:
        with across_users(write=True):
            if (last := last_of_batch(rows.filter(id__gt=after), content)) is None:
                raise RuntimeError(
                    f"Only {done} of {total} {name} were found. Stop the host, and migrate again."
                )
            batch = list(rows.filter(id__gt=after, id__lte=last).values(*columns))
            old = [row for row in batch if not any(is_converted(as_bytes(row[one])) for one in content)]
            update(model._meta.db_table, {row["id"]: convert(row) for row in old})
        wal.checkpoint_if_due()
        after, done = last, done + len(batch)
        if time.monotonic() > told_at + 2 or done >= total:
            told_at = time.monotonic()
            logger.info("Encrypted %s of %s %s.", f"{done:,}", f"{total:,}", name)


def update(table, values_by_id):
    if not values_by_id:
        return
    first = next(iter(values_by_id.values()))
    rows = [(*values.values(), row_id) for row_id, values in values_by_id.items()]
    if connection.vendor == "postgresql":
        # With a statement for each row, PostgreSQL spent most of its time planning them.
        arrays = ", ".join(f"%b::{TYPES.get(type(value), 'text')}[]" for value in rows[0])
        cursors.fetch(
            f"UPDATE {table} t SET {', '.join(f'{column} = v.{column}' for column in first)}"
            f" FROM unnest({arrays}) v({', '.join(first)}, id) WHERE t.id = v.id AND t.id BETWEEN %s AND %s",
            *map(list, zip(*rows, strict=True)),
            min(values_by_id),
            max(values_by_id),
        )
    else:
        changes = ", ".join(f"{column} = %s" for column in first)
        with connection.cursor() as cursor:
            cursor.executemany(f"UPDATE {table} SET {changes} WHERE id = %s", rows)


def rewrite_table(table, column):
    """Not VACUUM FULL, which keeps the old rows for as long as any other transaction could see them."""
    cursors.fetch(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE bytea USING {column} || ''::bytea")
    cursors.fetch(f"ANALYZE {table}")


def encrypt_content(apps, editor):
    # A new database has no key yet, and agenthost keeps its data only in the default one.
    if editor.connection.alias != "default" or not apps.get_model("sessions_app.sealkey").objects.exists():
        return
    converter = Converter()
    for label, (content, others) in TABLES.items():
        convert_table(apps.get_model(label), getattr(converter, label.partition(".")[2]), content, others)
    if converter.unverified:
        logger.warning("%d values had been altered in the database, and stay refused.", converter.unverified)
    logger.info("Rewriting the database's files, so that they keep no old value.")
    if connection.vendor == "postgresql":
        for label, (content, _) in TABLES.items():
            for column in content[:1]:
                rewrite_table(apps.get_model(label)._meta.db_table, f"encrypted_{column}")
        # PostgreSQL passes over this unless the role owns the database.
        cursors.fetch("VACUUM FULL pg_statistic")
    else:
        rewriting.rewrite()


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("checkpoints_app", "0003_encrypted_columns")]

    operations = [migrations.RunPython(encrypt_content)]
