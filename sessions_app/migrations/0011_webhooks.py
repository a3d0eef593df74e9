import django.db.models.deletion
from django.db import migrations, models

import sessions_app.clock
from sessions_app.row_security import protect, require_scope


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0010_versions_and_access"),
    ]

    operations = [
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.CharField(max_length=40, unique=True)),
                ("url", models.BinaryField()),
                ("secret", models.BinaryField()),
                ("created_at", models.DateTimeField(default=sessions_app.clock.now)),
                ("removed_at", models.DateTimeField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="webhooks",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.CharField(max_length=40, unique=True)),
                ("event", models.CharField(max_length=32)),
                ("object_id", models.CharField(max_length=255)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=9,
                    ),
                ),
                ("created_at", models.DateTimeField(default=sessions_app.clock.now)),
                ("due_at", models.DateTimeField(null=True)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("attempted_at", models.DateTimeField(null=True)),
                ("result", models.CharField(blank=True, max_length=32)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.webhook",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "indexes": [
                    models.Index(fields=["end_user", "id"], name="delivery_by_user"),
                    models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
                    models.Index(fields=["webhook", "id"], name="delivery_by_webhook"),
                    models.Index(fields=["object_id"], name="delivery_by_object"),
                    models.Index(fields=["created_at"], name="delivery_by_age"),
                    models.Index(
                        condition=models.Q(("status", "failed")), fields=["id"], name="delivery_failed"
                    ),
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["webhook", "due_at"],
                        name="delivery_due",
                    ),
                ],
            },
        ),
        protect("sessions_app_delivery"),
        require_scope("sessions_app_delivery"),
    ]
