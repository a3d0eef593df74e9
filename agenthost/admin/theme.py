"""The one module that imports django-unfold.

Pages extend only templates under `unfold/`. Those under `admin/` share their names with Django's own,
and in a project that has an admin, Django's must win.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from django import forms
from unfold import decorators, widgets
from unfold.admin import ModelAdmin
from unfold.enums import ActionVariant

if TYPE_CHECKING:
    from django.contrib.admin import AdminSite as ThemedSite
else:
    from unfold.sites import UnfoldAdminSite as ThemedSite

__all__ = ["PRIMARY", "ModelAdmin", "ThemedForm", "ThemedSite", "action"]

View = TypeVar("View")
action: Callable[..., Callable[[View], View]] = decorators.action
PRIMARY = ActionVariant.PRIMARY

_WIDGETS: dict[Any, Any] = {
    forms.TextInput: widgets.UnfoldAdminTextInputWidget,
    forms.PasswordInput: widgets.UnfoldAdminPasswordWidget,
    forms.NumberInput: widgets.UnfoldAdminIntegerFieldWidget,
    forms.CheckboxInput: widgets.UnfoldBooleanSwitchWidget,
    forms.Select: widgets.UnfoldAdminSelectWidget,
}


class ThemedForm(forms.Form):
    """Gives each field unfold's version of its widget."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            field.widget = _WIDGETS[type(field.widget)](attrs=field.widget.attrs)
            if isinstance(field, forms.ChoiceField):
                field.widget.choices = field.choices
