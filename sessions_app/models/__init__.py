from sessions_app.models.audit import AuditEntry, SealKey
from sessions_app.models.base import UserData
from sessions_app.models.processes import Ballast, Heartbeat
from sessions_app.models.sessions import Approval, EventBatch, FormerMetadata, Item, Memory, Session, Turn
from sessions_app.models.tenants import DEFAULT_TENANT, TENANT_NAME, ApiKey, DailyUsage, EndUser, Tenant

__all__ = [
    "DEFAULT_TENANT",
    "TENANT_NAME",
    "ApiKey",
    "Approval",
    "AuditEntry",
    "Ballast",
    "DailyUsage",
    "EndUser",
    "EventBatch",
    "FormerMetadata",
    "Heartbeat",
    "Item",
    "Memory",
    "SealKey",
    "Session",
    "Tenant",
    "Turn",
    "UserData",
]
