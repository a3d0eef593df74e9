import django.db.models.deletion
from django.db import migrations, models

from sessions_app.row_security import protect, require_scope

COUNTS = ("turns", "failures", "input_tokens", "output_tokens")


def share_out_earlier_usage(apps, editor):
    """From the turns that are still stored. What the totals have beyond those stays unattributed."""
    day = "date(t.finished_at)"
    if editor.connection.vendor == "postgresql":
        editor.execute("SELECT set_config('agenthost.across_users', 'on', true)")
        day = "(t.finished_at AT TIME ZONE 'UTC')::date"
    editor.execute(
        f"INSERT INTO sessions_app_userusage (tenant_id, end_user_id, day, agent, {', '.join(COUNTS)})"
        f" SELECT s.tenant_id, t.end_user_id, {day}, s.agent, count(*),"
        " count(*) FILTER (WHERE t.status = 'failed'), sum(t.input_tokens), sum(t.output_tokens)"
        " FROM sessions_app_turn t JOIN sessions_app_session s ON s.id = t.session_id"
        " WHERE t.ran AND t.finished_at IS NOT NULL GROUP BY 1, 2, 3, 4"
    )
    # Tokens that came late may be in the next day's total. Shares that exceed a total are not believed.
    cell = "tenant_id, day, agent"
    editor.execute(
        f"DELETE FROM sessions_app_userusage WHERE ({cell}) IN (SELECT {cell} FROM ("
        f" SELECT {cell}, {', '.join(COUNTS)} FROM sessions_app_userusage UNION ALL"
        f" SELECT {cell}, {', '.join(f'-{name}' for name in COUNTS)} FROM sessions_app_dailyusage"
        f") excess GROUP BY {cell} HAVING {' OR '.join(f'sum({name}) > 0' for name in COUNTS)})"
    )


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0012_reviewers"),
    ]

    operations = [
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.CharField(max_length=64)),
                ("since", models.DateField()),
                ("input", models.DecimalField(decimal_places=6, max_digits=15)),
                ("output", models.DecimalField(decimal_places=6, max_digits=15)),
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
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("tenant", "agent", "since"), name="price_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="UserUsage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField()),
                ("agent", models.CharField(max_length=64)),
                ("turns", models.PositiveBigIntegerField(default=0)),
                ("failures", models.PositiveBigIntegerField(default=0)),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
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
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["tenant", "day"], name="user_usage_by_day")],
                "constraints": [
                    models.UniqueConstraint(fields=("end_user", "day", "agent"), name="user_usage_once")
                ],
            },
        ),
        protect("sessions_app_userusage"),
        require_scope("sessions_app_userusage"),
        migrations.RunPython(share_out_earlier_usage, migrations.RunPython.noop),
    ]
