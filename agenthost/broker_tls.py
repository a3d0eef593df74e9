"""The connection to the broker, which makes one behind TLS prove who it is."""

import ssl
from typing import Any

from celery.app.amqp import AMQP
from kombu.connection import Connection


def cause_of(error: BaseException) -> str:
    """Why the broker failed, for the log. Other errors give only a type: their text may quote the URL."""
    link: BaseException | None = error
    while link:
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate was refused: {link.verify_message}"
        link = link.__cause__ or link.__context__
    return type(error).__name__


class _VerifyingConnection(Connection):
    """Checks the broker's certificate and name. Kombu checks neither for Redis, and no name for AMQP."""

    # Kombu calls this for every connection, copy and failover. Celery's `broker_use_ssl` would not do,
    # since any TLS option in the URL replaces all of it.
    def _init_params(self, *args: Any, **params: Any) -> None:
        transport, given = params["transport"], params["ssl"]
        options = given if isinstance(given, dict) else {}
        if transport == "rediss" or (given and transport == "redis"):
            params["ssl"] = _redis_tls(options)
        elif transport == "amqps" or (given and transport in ("amqp", "pyamqp")):
            params["ssl"] = _amqp_tls(options, params["hostname"] or "localhost")
        super()._init_params(*args, **params)  # type: ignore[no-untyped-call]

    def collect(self, socket_timeout: float | None = None) -> None:
        """Kombu keeps a channel that a dead Redis did not let it close, and `close` then ends the worker."""
        try:
            super().collect(socket_timeout)  # type: ignore[no-untyped-call]
        finally:
            channel, self._default_channel = self._default_channel, None
            if channel is not None:
                channel.do_restore = False  # At exit, too, it could no longer hand its messages back.


class VerifyingAMQP(AMQP):  # type: ignore[misc]
    Connection = _VerifyingConnection


def _redis_tls(given: dict[str, Any]) -> dict[str, Any]:
    options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **given}
    return {"ssl_check_hostname": options["ssl_cert_reqs"] != ssl.CERT_NONE, **options}


def _amqp_tls(given: dict[str, Any], host: str) -> dict[str, Any]:
    # Kombu reads a URL's options under Redis's names, and py-amqp takes them without the prefix.
    options = {name.removeprefix("ssl_"): value for name, value in given.items()}
    if options.setdefault("cert_reqs", ssl.CERT_REQUIRED) == ssl.CERT_NONE:
        return options
    # Kombu replaces `localhost` with its address when it connects, and later copies start from that.
    if (options.get("server_hostname"), host) != ("localhost", "127.0.0.1"):
        options["server_hostname"] = host
    return options
