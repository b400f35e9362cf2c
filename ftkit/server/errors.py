"""The error response of every endpoint. It has the shape that OpenAI's clients parse."""

from starlette.exceptions import HTTPException

from ftkit.formats.text_output import format_json

MAX_RESULT_COUNT = 1 << 20  # labels, neighbors or vector components in one response
MAX_MESSAGE_LENGTH = 500  # a message may quote the request


class RequestError(HTTPException):
    def __init__(
        self,
        status_code: int,
        message: str,
        field: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status_code, message, headers)
        self.field = field


def check_result_count(row_count: int, column_count: int, field: str) -> None:
    if row_count * column_count > MAX_RESULT_COUNT:
        message = (
            f"`{field}` needs {row_count} x {column_count} results, over the limit of "
            f"{MAX_RESULT_COUNT}; split the request"
        )
        raise RequestError(413, message, field)


def format_error(error: HTTPException) -> bytes:
    field = error.field if isinstance(error, RequestError) else None
    details = {
        "message": error.detail[:MAX_MESSAGE_LENGTH],
        "type": "server_error" if error.status_code >= 500 else "invalid_request_error",
        "param": field and field[:MAX_MESSAGE_LENGTH],
    }
    return format_json({"error": details})
