import re

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="EndUser",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("minute_started_at", models.DateTimeField(editable=False, null=True)),
                ("minute_turns", models.PositiveIntegerField(default=0, editable=False)),
                ("user_id", models.CharField(blank=True, max_length=256)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("suspended", models.BooleanField(default=False)),
                ("held_since", models.DateTimeField(blank=True, null=True)),
                ("erasing", models.BooleanField(default=False)),
                ("tokens_day", models.DateField(editable=False, null=True)),
                ("tokens_used", models.PositiveBigIntegerField(default=0, editable=False)),
            ],
        ),
        migrations.CreateModel(
            name="SealKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("wrapped", models.BinaryField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Tenant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("minute_started_at", models.DateTimeField(editable=False, null=True)),
                ("minute_turns", models.PositiveIntegerField(default=0, editable=False)),
                (
                    "name",
                    models.CharField(
                        max_length=128,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                re.compile("^[A-Za-z0-9][A-Za-z0-9._-]{0,127}\\Z"),
                                "Use letters, digits, dots, dashes and underscores.",
                            )
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "suspended",
                    models.BooleanField(default=False, help_text="Refuse all of this tenant's requests."),
                ),
                (
                    "suspended_agents",
                    models.JSONField(blank=True, default=list, help_text="Agents that take no new turns."),
                ),
                ("erasing", models.BooleanField(default=False, editable=False)),
                (
                    "retention_days",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Delete a session once it has been idle for this many days.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "resumable_turns",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Only this many of a session's newest turns can be continued.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "turns_per_minute",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For the whole tenant.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "concurrent_turns",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For the whole tenant, queued turns included.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "tokens_per_day",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For the whole tenant, by UTC day.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "user_turns_per_minute",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For each end user.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "user_concurrent_turns",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For each end user, queued turns included.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "user_tokens_per_day",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For each end user, by UTC day.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.PositiveBigIntegerField(primary_key=True, serialize=False, verbose_name="number"),
                ),
                ("at", models.DateTimeField()),
                ("action", models.CharField(max_length=40)),
                ("actor", models.CharField(max_length=200)),
                ("tenant", models.CharField(blank=True, max_length=128)),
                ("subject", models.BigIntegerField(null=True)),
                ("details", models.JSONField(default=dict)),
                ("reason", models.BinaryField(default=b"")),
                ("reason_salt", models.BinaryField(default=b"")),
                ("reason_digest", models.CharField(blank=True, max_length=64)),
                ("mac", models.CharField(max_length=72)),
            ],
            options={
                "verbose_name_plural": "audit log",
                "indexes": [
                    models.Index(fields=["tenant", "id"], name="audit_by_tenant"),
                    models.Index(fields=["subject", "id"], name="audit_by_subject"),
                    models.Index(fields=["action", "at"], name="audit_by_action"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Session",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=64)),
                (
                    "kind",
                    models.CharField(
                        choices=[("conversation", "Conversation"), ("chain", "Chain")], max_length=12
                    ),
                ),
                ("key", models.CharField(max_length=128)),
                ("stamp", models.BinaryField()),
                ("metadata", models.BinaryField(default=b"{}")),
                ("checkpoint_count", models.PositiveBigIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("active_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("changed_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="enduser",
            name="tenant",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="sessions_app.tenant",
            ),
        ),
        migrations.CreateModel(
            name="DailyUsage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField()),
                ("agent", models.CharField(max_length=64)),
                ("shard", models.PositiveSmallIntegerField()),
                ("turns", models.PositiveBigIntegerField(default=0)),
                ("failures", models.PositiveBigIntegerField(default=0)),
                ("denials", models.PositiveBigIntegerField(default=0)),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("prefix", models.CharField(editable=False, max_length=16, unique=True)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "operator",
                    models.BooleanField(
                        default=False, help_text="For /ops/v1/ instead of the Responses API."
                    ),
                ),
                ("label", models.CharField(blank=True, max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("revoked_at", models.DateTimeField(editable=False, null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="keys",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
            options={
                "verbose_name": "API key",
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("response_id", models.CharField(max_length=55)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("in_progress", "In Progress"),
                            ("completed", "Completed"),
                            ("incomplete", "Incomplete"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=11,
                    ),
                ),
                ("ran", models.BooleanField(default=True)),
                ("stored", models.BooleanField(default=True)),
                ("background", models.BooleanField(default=False)),
                ("moves_head", models.BooleanField(default=False)),
                ("kept", models.BooleanField(default=False)),
                ("expired", models.BooleanField(default=False)),
                ("call_id", models.TextField(blank=True)),
                ("request", models.BinaryField(default=b"{}")),
                ("ending", models.BinaryField(default=b"{}")),
                ("exception", models.BinaryField(default=b"")),
                ("state", models.BinaryField(default=b"")),
                ("checkpoint", models.PositiveBigIntegerField(null=True)),
                ("open_approvals", models.JSONField(null=True)),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                ("handover", models.BinaryField(default=b"")),
                ("attempts_left", models.PositiveSmallIntegerField(default=0)),
                ("lease", models.BigIntegerField(null=True)),
                ("lease_expires_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.turn",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="turns",
                        to="sessions_app.session",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="session",
            name="head",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="sessions_app.turn",
            ),
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.CharField(max_length=255)),
                (
                    "source",
                    models.CharField(
                        choices=[("host", "Host"), ("client", "Client"), ("agent", "Agent")], max_length=6
                    ),
                ),
                ("body", models.BinaryField()),
                ("deleted", models.BooleanField(default=False)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="sessions_app.turn",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EventBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("first", models.PositiveIntegerField()),
                ("last", models.PositiveIntegerField()),
                ("frames", models.BinaryField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "turn",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.turn",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.CharField(max_length=64)),
                ("is_question", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("denied", "Denied"),
                            ("answered", "Answered"),
                            ("abandoned", "Abandoned"),
                        ],
                        default="pending",
                        max_length=9,
                    ),
                ),
                ("fingerprint", models.CharField(blank=True, max_length=32)),
                ("item", models.BinaryField()),
                ("ref", models.BinaryField()),
                ("result", models.BinaryField(default=b"")),
                ("item_deleted", models.BooleanField(default=False)),
                ("result_deleted", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("decided_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="sessions_app.session",
                    ),
                ),
                (
                    "decided_by",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.turn",
                    ),
                ),
                (
                    "open_at",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.turn",
                    ),
                ),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="sessions_app.turn",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("key_digest", models.CharField(max_length=64)),
                ("entry", models.BinaryField()),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "memories",
                "indexes": [models.Index(fields=["end_user", "agent", "key_digest"], name="memory_by_key")],
            },
        ),
        migrations.AddIndex(
            model_name="enduser",
            index=models.Index(fields=["tenant", "id"], name="end_user_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="enduser",
            index=models.Index(
                condition=models.Q(("held_since__isnull", False)), fields=["id"], name="end_user_held"
            ),
        ),
        migrations.AddIndex(
            model_name="enduser",
            index=models.Index(
                condition=models.Q(("suspended", True)), fields=["id"], name="end_user_suspended"
            ),
        ),
        migrations.AddConstraint(
            model_name="enduser",
            constraint=models.UniqueConstraint(fields=("user_id", "tenant"), name="end_user_once_per_tenant"),
        ),
        migrations.AddConstraint(
            model_name="dailyusage",
            constraint=models.UniqueConstraint(fields=("tenant", "day", "agent", "shard"), name="usage_once"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["end_user"], name="turn_by_user"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("lease_expires_at__isnull", False)),
                fields=["lease_expires_at"],
                name="turn_unfinished",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("call_id__gt", "")), fields=["call_id"], name="turn_by_call_id"
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(condition=models.Q(("status", "failed")), fields=["id"], name="turn_failed"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(fields=("response_id",), name="response_id_once"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(
                condition=models.Q(("lease_expires_at__isnull", False), ("moves_head", True)),
                fields=("session",),
                name="one_running_turn",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["end_user", "kind"], name="session_by_user"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["tenant", "active_at"], name="session_by_activity"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("changed_at__isnull", False)),
                fields=["changed_at"],
                name="session_changed",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("deleted_at__isnull", False)),
                fields=["deleted_at"],
                name="session_deleted",
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                condition=models.Q(("deleted_at__isnull", True)),
                fields=("key", "end_user", "kind", "agent"),
                name="session_once_per_partition",
            ),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["end_user", "public_id"], name="item_by_public_id"),
        ),
        migrations.AddIndex(
            model_name="eventbatch",
            index=models.Index(fields=["end_user"], name="event_batch_by_user"),
        ),
        migrations.AddIndex(
            model_name="eventbatch",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="event_batch_ended"
            ),
        ),
        migrations.AddConstraint(
            model_name="eventbatch",
            constraint=models.UniqueConstraint(fields=("turn", "last"), name="event_batch_once"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("decided_at__isnull", True)),
                fields=["created_at"],
                name="approval_waiting",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.UniqueConstraint(fields=("end_user", "public_id"), name="approval_once"),
        ),
        migrations.AddField(
            model_name="turn",
            name="tenant",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="sessions_app.tenant",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("status", "failed")),
                fields=["tenant", "id"],
                name="turn_failed_by_tenant",
            ),
        ),
        migrations.AddField(
            model_name="approval",
            name="tenant",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="sessions_app.tenant",
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("decided_at__isnull", True)),
                fields=["tenant", "created_at"],
                name="approval_waiting_by_tenant",
            ),
        ),
    ]
