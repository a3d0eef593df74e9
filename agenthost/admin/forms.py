"""The admin's forms. They parse; the actions behind them decide."""

from typing import Any

from django import forms

from agenthost.admin.theme import ThemedForm
from agenthost.governance import policy
from agenthost.governance.errors import MAX_REASON
from sessions_app.models import TENANT_NAME
from sessions_app.stores import keys


class ReasonForm(ThemedForm):
    reason = forms.CharField(
        max_length=MAX_REASON,
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off"}),
        help_text="Goes into the audit log under your name. A ticket number is a good reason.",
    )


class EraseForm(ReasonForm):
    confirmation = forms.CharField(widget=forms.TextInput({"autocomplete": "off"}))

    def __init__(self, word: str, **options: Any) -> None:
        super().__init__(**options)
        self._word = word
        self.fields["reason"].help_text = (
            "This reason is kept in the audit log after the erasure, so leave names and personal details "
            "out of it. A ticket number is a good reason."
        )
        self.fields["confirmation"].label = f"Type “{word}” to confirm"

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.pop("confirmation", self._word) != self._word:
            self.add_error("confirmation", f"That is not “{self._word}”. Nothing was erased.")
        return self.cleaned_data


class VerifyForm(ThemedForm):
    head = forms.CharField(
        label="Earlier head",
        required=False,
        help_text="Optional. With the head from an earlier check, this also detects a tail that was cut off.",
    )


class AuditExportForm(ThemedForm):
    format = forms.ChoiceField(choices=[("csv", "CSV"), ("jsonl", "JSON Lines")])


class TenantForm(ThemedForm):
    name = forms.RegexField(
        TENANT_NAME,
        strip=True,
        help_text="It cannot be changed later.",
        error_messages={"invalid": f"Use {policy.TENANT_NAME_RULE}."},
    )


class KeyForm(ThemedForm):
    label = forms.CharField(max_length=200, required=False, help_text="Where the key will be used.")
    expires_in_days = forms.IntegerField(
        min_value=1, max_value=keys.MOST_DAYS, required=False, help_text="If this is empty, it never expires."
    )
    operator = forms.BooleanField(
        label="Operator key",
        required=False,
        help_text="For /ops/v1/, where it can export and erase. It cannot call the Responses API.",
    )


class NamesAgentsForm(ThemedForm):
    """A name that no agent has is refused. Only then is there a way to insist on it."""

    not_deployed = forms.BooleanField(
        label="Not deployed yet", required=False, help_text="Accept the agent's name as it is typed."
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        box = self.fields.pop("not_deployed")
        if self.is_bound:
            self.fields["not_deployed"] = box  # At the end.
