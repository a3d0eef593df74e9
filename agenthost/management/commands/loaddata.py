from typing import Any

from django.core.management import CommandError
from django.core.management.commands import loaddata

from sessions_app.routing import is_own


class Command(loaddata.Command):
    """Django's own, which would put a fixture's key in the place of the one that opens all content."""

    def save_obj(self, obj: Any) -> bool:
        model = obj.object._meta
        is_excluded = model.app_config in self.excluded_apps or model.model in self.excluded_models
        if is_own(obj.object) and not is_excluded:
            raise CommandError(
                f"A fixture cannot write to agenthost's tables, and this one has a {model.label}. Add "
                "`-e agenthost -e checkpoints_app -e sessions_app`, and use `manage.py restore` for those."
            )
        return super().save_obj(obj)
