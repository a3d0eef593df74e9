from typing import Any

from django.core.management import CommandError
from django.core.management.commands import dumpdata

from sessions_app.routing import own_models

LEFT_OUT = (
    "agenthost's tables are not in this dump, since a fixture could not bring them back. "
    "`manage.py backup --out FILE` saves them."
)


class Command(dumpdata.Command):
    """Django's own, without agenthost's tables. Users' rows and keys must not end up in a fixture."""

    def handle(self, *labels: str, **options: Any) -> None:
        models = [model._meta for model in own_models()]
        own = {name for model in models for name in (model.app_label, model.label_lower)}
        if labels and own.issuperset(label.lower() for label in labels):
            raise CommandError("agenthost's tables cannot be a fixture. Use `manage.py backup --out FILE`.")
        excluded = [*options["exclude"], *(model.label for model in models)]
        super().handle(*labels, **options | {"exclude": excluded})
        asked = own.intersection(label.lower() for label in labels) if labels else own
        if {name.partition(".")[0] for name in asked} - set(options["exclude"]):
            self.stderr.write(LEFT_OUT, self.style.WARNING)
