from django.db import migrations, models
from django.db.models import OuterRef, Subquery
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce


def name_agents(apps, editor):
    """An earlier entry names its agent, or else only its session."""
    if editor.connection.vendor == "postgresql":
        editor.execute("SELECT set_config('agenthost.across_users', 'on', true)")
    entries = apps.get_model("sessions_app", "AuditEntry").objects.using(editor.connection.alias)
    sessions = apps.get_model("sessions_app", "Session").objects
    entries.filter(details__has_key="agent").update(agent=KT("details__agent"))
    unnamed = entries.filter(agent="", details__has_key="session")
    agent = sessions.filter(id=OuterRef("session"), end_user_id=OuterRef("subject")).values("agent")
    unnamed.annotate(session=Cast(KT("details__session"), models.BigIntegerField())).update(
        agent=Coalesce(Subquery(agent), models.Value(""))
    )


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0020_session_lists")]

    operations = [
        migrations.RunPython(name_agents),
        *(
            migrations.AddIndex("auditentry", models.Index(fields=fields, name=name))
            for name, fields in {
                "audit_by_time": ["at"],
                "audit_by_tenant_time": ["tenant", "at"],
                "audit_by_actor": ["actor", "at"],
                "audit_by_agent": ["agent", "at"],
            }.items()
        ),
    ]
