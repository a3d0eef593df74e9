from django.db import migrations, models

FAILED, NOT_COMPLETED = models.Q(status="failed"), ~models.Q(outcome="completed")
LISTED_BY = {"time": [], "tenant": ["tenant"], "agent": ["agent"], "version": ["agent", "agent_version"]}
INDEXES = [
    ("turn", "turn_failed", ["created_at"], FAILED),
    ("turn", "turn_failed_by_tenant", ["tenant", "created_at"], FAILED),
    *(
        ("action", f"action_failed_by_{name}", [*fields, "started_at"], NOT_COMPLETED)
        for name, fields in LISTED_BY.items()
    ),
]


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0022_kept_suspensions"),
    ]

    operations = [
        *(migrations.RemoveIndex(model, name) for model, name, _, _ in INDEXES),
        *(
            migrations.AddIndex(model, models.Index(fields=fields, condition=condition, name=name))
            for model, name, fields, condition in INDEXES
        ),
    ]
