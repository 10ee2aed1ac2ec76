"""Errors as Kthulu's services answer them: a status, and a body in OpenAI's shape."""

from kthulu.protocol import errors
from kthulu.protocol.messages import Json


class HttpError(errors.KthuluError):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self) -> Json:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        return {"error": error | {"status": self.status}}


def as_http_error(error: errors.KthuluError) -> HttpError:
    match error:
        case HttpError():
            return error
        case errors.DoesNotFitError():
            return HttpError(422, str(error), "never_fits")
        case errors.UsageError():
            return HttpError(400, str(error))
        case errors.ModelBusyError():
            return HttpError(429, str(error))
    transient = isinstance(error, errors.ModelError) and error.transient
    return HttpError(503 if transient else 502, str(error))
