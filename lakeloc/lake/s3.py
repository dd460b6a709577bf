"""The boundary to S3. Every request passes through `Bucket`, which waits out passing faults and names lasting ones."""

import asyncio
import random
import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from botocore.exceptions import ConnectionError as NoConnection
from botocore.exceptions import NoCredentialsError, PartialCredentialsError, ProfileNotFound
from fsspec.asyn import sync
from s3fs import S3FileSystem

from lakeloc.contracts import StorageError, WrongAddress

PATIENCE_SECONDS = 75
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.05, 8
PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}  # 409: another write to the same key is in flight
PASSING_CODES = {"RequestTimeout", "IncompleteBody", "InternalError", "SlowDown", "ServiceUnavailable"}
NO_CREDENTIALS = NoCredentialsError, PartialCredentialsError, ProfileNotFound
KEYS_PER_DELETE = 1000
CHECK_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and the bucket's policy."
CHECK_NETWORK = "Check AWS_ENDPOINT_URL, the AWS credentials and the network."
_reached: set[str] = set()


class Refused(StorageError):
    """The server has answered, and will answer the same again."""

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


def _answer(error: Exception) -> tuple[int | None, str]:
    """The HTTP status and S3's code. The server's own words are left out, since they can quote the access key."""
    response = getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status, response.get("Error", {}).get("Code") or type(error).__name__


def _waits() -> Iterator[float]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    for attempt in count():
        if attempt and time.monotonic() > deadline:
            return
        yield attempt and random.uniform(0.5, 1) * min(FIRST_WAIT_SECONDS * 2**attempt, LONGEST_WAIT_SECONDS)


class Bucket(S3FileSystem):
    async def _call_s3(self, method: str, *shared: Any, **request: Any) -> Any:
        url = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix') or ''}"
        for wait in _waits():
            await asyncio.sleep(wait)
            try:
                response = await super()._call_s3(method, *shared, **request)
                if method == "get_object":  # read here, so that a body that breaks off is asked for again
                    response["Body"] = await _Body.whole(response["Body"])
                return response
            except FileNotFoundError:
                raise
            except NO_CREDENTIALS as error:
                raise Refused(f"{url}: {error}. {CHECK_CREDENTIALS}") from None
            except Exception as error:
                status, code = _answer(error)
                if status and status not in PASSING_STATUSES and code not in PASSING_CODES:
                    remedy = CHECK_CREDENTIALS if status in (401, 403) else "Check the bucket's settings."
                    raise Refused(f"{url}: the server refused the request ({code}). {remedy}", status) from None
        raise StorageError(f"{url}: the store kept failing for {PATIENCE_SECONDS} s ({code}). Run the command again.")

    def request(self, method: str, **request: Any) -> Any:
        return sync(self.loop, self._call_s3, method, **request)

    def once(self, method: str, **request: Any) -> Any:
        return sync(self.loop, super()._call_s3, method, **request)


class _Body:
    """A response's body that has arrived in full."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    async def whole(cls, stream: Any) -> "_Body":
        try:
            return cls(await stream.read())
        finally:
            stream.close()

    async def read(self) -> bytes:
        return self.content

    def close(self) -> None:
        pass


def bucket(**timeouts: int) -> Bucket:
    one_attempt = {"retries": {"total_max_attempts": 1}, **timeouts}
    return Bucket(use_listings_cache=False, config_kwargs=one_attempt)


def address(url: str) -> tuple[str, str]:
    name, _, key = url.removeprefix("s3://").partition("/")
    return name, key


def read(url: str, start: int | None, end: int | None) -> bytes:
    name, key = address(url)
    span = {} if end is None else {"Range": f"bytes={start or 0}-{end - 1}"}
    try:
        return bucket().request("get_object", Bucket=name, Key=key, **span)["Body"].content
    except Refused as error:
        if error.status == 416:  # it starts past the end
            return b""
        raise


def pages(url: str, **options: Any) -> Iterator[dict[str, Any]]:
    """The listing of the keys that start with `url`."""
    name, prefix = address(url)
    while True:
        yield (page := bucket().request("list_objects_v2", Bucket=name, Prefix=prefix, **options))
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def create(url: str, content: bytes) -> bool:
    """Whether the server took a create-only write."""
    name, key = address(url)
    try:
        bucket().request("put_object", Bucket=name, Key=key, Body=content, IfNoneMatch="*")
    except Refused as error:
        if error.status == 412:
            return False
        raise
    return True


def delete(urls: list[str]) -> None:
    """S3 answers a bulk delete with 200, and lists its failures in the body."""
    for start in range(0, len(urls), KEYS_PER_DELETE):
        name, keys = address(urls[0])[0], [address(url)[1] for url in urls[start : start + KEYS_PER_DELETE]]
        for wait in _waits():
            time.sleep(wait)
            request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
            failures = bucket().request("delete_objects", Bucket=name, Delete=request).get("Errors", [])
            keys = [failure["Key"] for failure in failures]
            if not failures or any(failure["Code"] not in PASSING_CODES for failure in failures):
                break
        if failures:
            cause = f"The server refused to delete s3://{name}/{keys[0]} ({failures[0]['Code']})."
            raise Refused(f"{cause} Check that the bucket's policy allows s3:DeleteObject there.")


def check_reachable(url: str) -> None:
    """The first contact with a bucket. A slip in the address fails at once, where other calls would keep trying."""
    name, prefix = address(url)
    if name in _reached:
        return
    try:
        quick = bucket(connect_timeout=4, read_timeout=4)
        quick.once("list_objects_v2", Bucket=name, Prefix=prefix and f"{prefix}/", MaxKeys=1)
    except FileNotFoundError:
        raise WrongAddress(f"{url}: the bucket {name} does not exist. Create it, or correct the address.") from None
    except (NoConnection, *NO_CREDENTIALS) as error:
        raise WrongAddress(f"{url}: {error}. {CHECK_NETWORK}") from None
    except Exception as error:
        status, code = _answer(error)
        if status in (401, 403):
            raise WrongAddress(f"{url}: the server refused the credentials ({code}). {CHECK_CREDENTIALS}") from None
        if isinstance(error, ValueError) or code == "ParamValidationError":
            raise WrongAddress(f"{url}: {str(error).splitlines()[0]} {CHECK_NETWORK}") from None
    _reached.add(name)  # with any other fault, a server is there
