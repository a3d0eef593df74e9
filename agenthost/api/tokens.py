"""Verifies a JWT, and reads its user and tenant. A refusal names the setting that it goes by."""

import time
from functools import partial
from typing import Any

import jwt

from agenthost.agents.turn import Identity
from agenthost.api import issuers, jwks
from agenthost.api.issuers import Issuer
from agenthost.protocol.errors import ApiError
from sessions_app.conf import conf
from sessions_app.models import DEFAULT_TENANT, TENANT_NAME

# Never HMAC: its key would be the public one.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
# How long a token outlives its `exp`. Accepting one early does less harm, so that allowance is larger.
LATE_SECONDS = 5


async def identity_of(token: str) -> Identity:
    try:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        issuer = issuers.named_by(unverified["payload"].get("iss"))
        if unverified["header"].get("alg") not in _ALGORITHMS:
            raise _refused(f"is not signed with one of {', '.join(_ALGORITHMS)}")
        key_id = unverified["header"].get("kid")
        claims = await jwks.keys_of(issuer).verify(key_id, partial(_decode, token, issuer))
    except jwt.ExpiredSignatureError:
        raise _refused("has expired") from None
    except jwt.ImmatureSignatureError:
        raise _refused("has an `iat` or `nbf` more than AGENTHOST_JWT_CLOCK_SKEW_SECONDS ahead") from None
    except jwt.MissingRequiredClaimError as error:
        raise _refused(f"has no `{error.claim}`") from None
    except (jwt.PyJWTError, ValueError) as error:
        raise _refused(f"is not a valid JWT: {type(error).__name__}") from None
    _check_audience(claims, issuer)
    return Identity(tenant=_tenant(claims, issuer), user_id=_user(claims, issuer), claims=claims, direct=True)


def _decode(token: str, issuer: Issuer, key: jwt.PyJWK) -> dict[str, Any] | None:
    """None if another key has signed it."""
    try:
        claims = jwt.decode(
            token,
            key.key,
            algorithms=_ALGORITHMS,
            issuer=issuer.issuer,
            leeway=max(conf().jwt_clock_skew_seconds, LATE_SECONDS),
            # PyJWT knows nothing of `client_id`, and refuses a `sub` or `jti` that is a number.
            options={"require": ["exp"], "verify_aud": False, "verify_sub": False, "verify_jti": False},
        )
    except (
        jwt.InvalidSignatureError,
        jwt.InvalidKeyError,
        TypeError,
    ):  # The last two: a key of another type.
        return None
    if int(claims["exp"]) <= time.time() - LATE_SECONDS:
        raise jwt.ExpiredSignatureError
    return claims


def _check_audience(claims: dict[str, Any], issuer: Issuer) -> None:
    # Cognito's access tokens name only their client. A token that has an `aud` is meant for that alone.
    claim = "aud" if "aud" in claims or "client_id" not in claims else "client_id"
    sent = claims.get(claim)
    wanted = [issuer.audience] if isinstance(issuer.audience, str) else issuer.audience
    if not any(one and one in wanted for one in (sent if isinstance(sent, list) else [sent])):
        raise _refused(f"has no `{claim}` that matches {issuer.setting('audience')}")


def _user(claims: dict[str, Any], issuer: Issuer) -> str:
    user_id = issuer.user_id(_one_value(claims, issuer, "user_claim"))
    try:
        issuers.check_user_id(user_id)
    except ApiError as error:
        message = f"{error.message} It comes from the claim that {issuer.setting('user_claim')} names."
        raise ApiError(error.status, error.code, message) from None
    return user_id


def _tenant(claims: dict[str, Any], issuer: Issuer) -> str:
    if not issuer.tenant_claim:
        return issuer.tenant or DEFAULT_TENANT
    if not TENANT_NAME.match(tenant := _one_value(claims, issuer, "tenant_claim")):
        message = f"The claim that {issuer.setting('tenant_claim')} names is not valid as a tenant's name."
        raise ApiError(401, "invalid_tenant", message)
    return tenant


def _one_value(claims: dict[str, Any], issuer: Issuer, option: str) -> str:
    """Of several values none is chosen, since their order may change from one token to the next."""
    claim = getattr(issuer, option)
    value = claims.get(claim)
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if type(value) not in (str, int) or value == "":
        raise _refused(
            f"must have exactly one string or whole number as `{claim}`, which {issuer.setting(option)} names"
        )
    return str(value)


def _refused(why: str) -> ApiError:
    return ApiError(401, "invalid_token", f"The bearer token {why}.")
