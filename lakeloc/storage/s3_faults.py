"""Faults of S3 as `StorageError`s that name their cause. They are raised by hooks on botocore's events.

botocore has done its retries by then. What it does not retry, and may pass, is left to the retries of s3fs.
"""

import io
from http import HTTPStatus
from typing import Any

import s3fs.core
from aiobotocore.session import AioSession
from botocore.exceptions import (
    ConnectionClosedError,
    CredentialRetrievalError,
    NoCredentialsError,
    PartialCredentialsError,
    ProfileNotFound,
    ReadTimeoutError,
    SSOError,
    TokenRetrievalError,
)
from botocore.exceptions import ConnectionError as NoConnection

from lakeloc.errors import StorageError

NO_CREDENTIALS = (NoCredentialsError, PartialCredentialsError, ProfileNotFound, CredentialRetrievalError)
EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId"}
TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "InternalError", "SlowDown", "ServiceUnavailable"}
RETRIED_STATUSES = {429, 500, 502, 503, 504}
DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
CHECK_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and the bucket's policy."
RENEW_CREDENTIALS = "Log in again, or renew AWS_SESSION_TOKEN with its two keys."


class Refused(StorageError):
    """The server has answered, and will answer the same again."""

    def __init__(self, message: str, status: int = HTTPStatus.FORBIDDEN, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class UnusableCredentials(Refused):
    """There are no credentials, or they have expired."""


class Unreachable(StorageError):
    """No connection to the server could be made. The cause is botocore's error."""


class _Transient(StorageError):
    """A fault that may pass, and that botocore does not retry."""


s3fs.core.add_retryable_error(_Transient)


def hooked_session(profile: str | None) -> AioSession:
    """Returns a session whose S3 clients raise every fault as a `StorageError`, apart from an absent key."""
    session = AioSession(profile=profile)
    session.register("before-parameter-build.s3", _note_url)
    session.register("after-call-error.s3", _raise_without_response)
    session.register("after-call.s3", _raise_for_status)
    session.register("after-call.s3.GetObject", _read_body)
    session.register("after-call.s3.DeleteObjects", _raise_for_undeleted_keys)
    return session


def credentials_fault(url: str, error: BaseException) -> UnusableCredentials | None:
    """Returns the fault to raise if an error of botocore means that no credentials could be had."""
    if isinstance(error, SSOError | TokenRetrievalError):
        cause = "the AWS profile is not logged in, or its login has expired. Run `aws sso login`."
        return UnusableCredentials(f"{url}: {cause}")
    if isinstance(error, NO_CREDENTIALS):
        return UnusableCredentials(f"{url}: {str(error).rstrip('.')}. {CHECK_CREDENTIALS}")
    code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
    if code in EXPIRED_CODES or "credentials are still expired" in str(error):
        return _expired(url, code or type(error).__name__)
    return None


def _expired(url: str, code: str) -> UnusableCredentials:
    cause = f"the temporary credentials have expired, or are not valid ({code})."
    return UnusableCredentials(f"{url}: {cause} {RENEW_CREDENTIALS}")


def _kept_failing(url: str, code: str) -> str:
    return f"{url}: the store kept failing ({code}). Run the command again."


def _note_url(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    key = params.get("Key") or params.get("Prefix") or ""
    context["lakeloc_url"] = f"s3://{params.get('Bucket')}/{key}"


def _raise_without_response(exception: Exception, context: dict[str, Any], **_: Any) -> None:
    url = context["lakeloc_url"]
    if fault := credentials_fault(url, exception):
        raise fault from None
    message = _kept_failing(url, type(exception).__name__)
    if isinstance(exception, NoConnection):
        raise Unreachable(message) from exception
    if isinstance(exception, ConnectionClosedError | ReadTimeoutError):
        raise StorageError(message) from exception
    raise _Transient(message) from exception  # such as an error's body that breaks off


def _raise_for_status(http_response: Any, parsed: Any, model: Any, context: dict[str, Any], **_: Any) -> None:
    """Raises the fault that a response reports. The server's message is left out: it can quote the access key."""
    status = http_response.status_code
    if status < HTTPStatus.MULTIPLE_CHOICES or status == HTTPStatus.NOT_FOUND:
        return
    if model.name == "HeadBucket":  # botocore asks for a bucket's region in this way, and reads it from the error
        return
    url = context["lakeloc_url"]
    code = parsed.get("Error", {}).get("Code") or str(status)
    if code in EXPIRED_CODES:
        raise _expired(url, code)
    if status in RETRIED_STATUSES or code == "RequestTimeout":
        raise StorageError(_kept_failing(url, code))
    # A conflict is with another write to the same key that is in flight.
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT) or code in TRANSIENT_CODES:
        raise _Transient(_kept_failing(url, code))

    remedy = CHECK_CREDENTIALS if status in DENIED_STATUSES else "Check the bucket's settings."
    if code == "400":  # the answer to HEAD has no body that could name the cause
        remedy = f"Temporary credentials may have expired. {RENEW_CREDENTIALS}"
    raise Refused(f"{url}: the server refused the request ({code}). {remedy}", status, code)


class _Body:
    """A response's body that has arrived in full."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.unread = io.BytesIO(content)

    async def read(self, size: int = -1) -> bytes:
        return self.unread.read(size)

    def close(self) -> None:
        pass


async def _read_body(parsed: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    """Reads an object within its request. A body that broke off in a file's reader would look like a bad file."""
    stream = parsed.get("Body")
    if stream is None:
        return
    try:
        parsed["Body"] = _Body(await stream.read())
    except Exception as error:
        raise _Transient(_kept_failing(context["lakeloc_url"], type(error).__name__)) from None
    finally:
        stream.close()


def _raise_for_undeleted_keys(parsed: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    """Raises the faults of a bulk delete, which S3 answers with 200 and lists in the body."""
    failures = parsed.get("Errors", [])
    url = context["lakeloc_url"]
    for failure in failures:
        if failure["Code"] not in TRANSIENT_CODES:
            cause = f"The server refused to delete {url}{failure['Key']} ({failure['Code']})."
            raise Refused(f"{cause} Check that the bucket's policy allows s3:DeleteObject there.")
    if failures:
        raise _Transient(_kept_failing(url, failures[0]["Code"]))
