"""Every setting and its default. The field `lease_seconds` is the setting `AGENTHOST_LEASE_SECONDS`."""

from dataclasses import dataclass, fields
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver


@dataclass(frozen=True, kw_only=True)
class Conf:
    """docs/settings.md explains each of these."""

    agents: str = ""
    # Strict unless told otherwise, so that mounting the apps never opens them by accident.
    mode: str = "hosted"
    identity: str = ""
    secret_key: str = ""
    secret_key_fallbacks: tuple[str, ...] = ()
    database: str = "default"
    data_dir: str = ""
    ledger_url: str = ""
    jwt_issuer: str = ""
    jwt_audience: str = ""
    jwt_jwks_url: str = ""
    jwt_user_claim: str = "sub"
    jwt_tenant: str = ""
    jwt_tenant_claim: str = ""
    # JSON, or in Django's settings a dict.
    jwt_issuers: str = ""
    jwt_clock_skew_seconds: float = 60
    jwt_stale_keys_seconds: float = 6 * 3600
    user_header: str = ""
    chat_header: str = ""
    cors_origins: tuple[str, ...] = ()
    metrics_token: str = ""
    database_threads: int = 4
    database_seconds: float = 8
    prepared_statements: str = ""
    lease_seconds: float = 30
    turn_seconds: float = 900
    queue_seconds: float = 3600
    retry_seconds: float = 10
    drain_seconds: float = 25
    shutdown_delay_seconds: float = 5
    keep_alive_seconds: int = 620
    read_seconds: float = 20
    heartbeat_seconds: float = 5
    stalled_reader_seconds: float = 60
    max_attempts: int = 3
    max_running_turns: int = 10_000
    max_user_requests: int = 2000
    max_websockets: int = 10_000
    max_user_websockets: int = 100
    websocket_seconds: float = 3600
    websocket_memory_bytes: int = 256 * 2**20
    worker_turns: int = 200
    worker_user_turns: int = 50
    agent_threads: int = 1000
    user_threads: int = 100
    stuck_threads: int = 64
    bytes_in_flight: int = 2**30
    user_bytes_in_flight: int = 64 * 2**20
    user_bytes_per_second: int = 16 * 2**20
    room_seconds: float = 5
    max_header_bytes: int = 64 * 2**10
    max_form_bytes: int = 256 * 2**10
    max_body_bytes: int = 64 * 2**20
    max_body_values: int = 250_000
    max_history_bytes: int = 256 * 2**20
    history_cache_bytes: int = 128 * 2**20
    max_output_bytes: int = 32 * 2**20
    max_state_bytes: int = 16 * 2**20
    max_checkpoint_bytes: int = 128 * 2**20
    max_file_bytes: int = 512 * 2**20
    max_user_files: int = 10_000
    max_user_file_bytes: int = 2 * 2**30
    file_storage: str = ""
    event_seconds: float = 3600
    prune_grace_seconds: float = 3600
    prune_interval_seconds: float = 600
    rewrite_at_once_bytes: int = 32 * 2**20
    rewrite_interval_seconds: float = 3600
    webhook_private_hosts: tuple[str, ...] = ()
    webhook_seconds: float = 10
    webhook_keep_days: int = 30
    batch_size: int = 2000
    batch_pause_seconds: float = 0.05

    @property
    def hosted(self) -> bool:
        return self.mode != "local"


def setting_name(field: str) -> str:
    return f"AGENTHOST_{field.upper()}"


_cached: list[Conf] = []


def conf() -> Conf:
    if not (cached := _cached):
        names = {field.name: setting_name(field.name) for field in fields(Conf)}
        given = {field: getattr(settings, name) for field, name in names.items() if hasattr(settings, name)}
        cached.append(Conf(**given))
    return cached[0]


@receiver(setting_changed)
def forget_conf(**_: Any) -> None:
    """With a new list, so that a thread that is still reading the old settings cannot put them back."""
    global _cached
    _cached = []
