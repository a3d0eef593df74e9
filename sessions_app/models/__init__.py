from sessions_app.models.actions import Action, SpentKey
from sessions_app.models.approvals import Approval
from sessions_app.models.audit import AuditEntry, SealKey
from sessions_app.models.base import EncryptedField, UserData
from sessions_app.models.feedback import Feedback
from sessions_app.models.files import FileChunk, FileUse, StorageObject, StoredFile
from sessions_app.models.processes import Ballast, ClockMark, Heartbeat
from sessions_app.models.sessions import (
    EventBatch,
    FormerMetadata,
    HeldContent,
    Item,
    Memory,
    Session,
    SharedPrompt,
    Turn,
    item_place,
)
from sessions_app.models.steps import TurnSteps
from sessions_app.models.suspensions import KeptSuspension
from sessions_app.models.tenants import DEFAULT_TENANT, TENANT_NAME, ApiKey, DailyUsage, EndUser, Tenant
from sessions_app.models.usage import Price, UserUsage
from sessions_app.models.webhooks import Delivery, Webhook

__all__ = [
    "DEFAULT_TENANT",
    "TENANT_NAME",
    "Action",
    "ApiKey",
    "Approval",
    "AuditEntry",
    "Ballast",
    "ClockMark",
    "DailyUsage",
    "Delivery",
    "EncryptedField",
    "EndUser",
    "EventBatch",
    "Feedback",
    "FileChunk",
    "FileUse",
    "FormerMetadata",
    "Heartbeat",
    "HeldContent",
    "Item",
    "KeptSuspension",
    "Memory",
    "Price",
    "SealKey",
    "Session",
    "SharedPrompt",
    "SpentKey",
    "StorageObject",
    "StoredFile",
    "Tenant",
    "Turn",
    "TurnSteps",
    "UserData",
    "UserUsage",
    "Webhook",
    "item_place",
]
