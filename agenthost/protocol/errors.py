"""The one shape in which a request is refused."""

from typing import Any

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    """A refusal whose message is meant for the client."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry_after: int | None = None,
        response_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.retry_after = retry_after
        # The turn that failed, where a protocol can say so only with an error.
        self.response_id = response_id

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can leave a project's task or process pool."""
        return type(self), (self.status, self.code, self.message), vars(self)

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": error | ({"response_id": self.response_id} if self.response_id else {})}

    def about(self, param: str, words: str = "") -> "ApiError":
        """Give the parameter the name that the client knows. The message calls it `words`, or that name."""
        self.message = self.message.replace(f"'{self.param}'", words or f"'{param}'", 1)
        self.param, self.args = param, (self.message,)
        return self


def invalid(param: str, rule: str) -> ApiError:
    """A 400 whose message is the parameter's name followed by `rule`."""
    return ApiError(400, "invalid_value", f"'{param}' {rule}.", param=param)


def not_found(what: str) -> ApiError:
    """The same 404 for an unknown id and for someone else's."""
    return ApiError(404, "not_found", f"No such {what}.")


def unsupported(param: str, problem: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"'{param}' {problem}.", param=param)
