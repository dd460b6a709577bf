"""The boundary to S3: how each bucket is reached, and the requests that the file system of s3fs does not offer."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ParamValidationError
from botocore.session import Session
from s3fs import S3FileSystem

from lakeloc.errors import InputError, StorageError, WrongAddress
from lakeloc.storage.buckets import LAKE_BUCKETS, VARIABLE, access_to, split_url
from lakeloc.storage.s3_faults import (
    CHECK_CREDENTIALS,
    DENIED_STATUSES,
    Refused,
    Unreachable,
    UnusableCredentials,
    credentials_fault,
    hooked_session,
)

ATTEMPTS = 8
"""botocore waits for up to 1, 2, 4, ... seconds between them, which makes about a minute."""
IMPATIENT: dict[str, Any] = {"connect_timeout": 4, "read_timeout": 4, "retries": {"total_max_attempts": 1}}
KEYS_PER_DELETE = 1000
CHECK_NETWORK = "Check AWS_ENDPOINT_URL, the AWS credentials and the network."
OTHER_ACCESS = f"A bucket on another store, or one for which the requester pays, needs an entry in {VARIABLE}."
_signed_buckets: set[str] = set()
"""The buckets that have accepted the credentials."""
_public_buckets: set[str] = set()
"""The buckets that have not, and can be read without any."""

# Without a handler, it prints a traceback of each failure to get credentials, which the error then explains.
logging.getLogger("aiobotocore").addHandler(logging.NullHandler())


class Bucket(S3FileSystem):
    """An S3 file system that raises its faults as `StorageError`.

    It makes its own session, which could not be pickled as an argument.
    """

    def __init__(self, name: str, profile: str | None = None, **options: Any) -> None:
        super().__init__(session=hooked_session(profile), use_listings_cache=False, **options)
        try:
            self.connect()
        except (BotoCoreError, ValueError) as error:
            url = f"s3://{name}"
            raise credentials_fault(url, error) or WrongAddress(f"{url}: {error}. {CHECK_NETWORK}") from None


def bucket(name: str, *, anonymous: bool = False, **config: Any) -> Bucket:
    """Returns the file system of a bucket. `config` has changes to botocore's settings."""
    access = access_to(name)
    options: dict[str, Any] = {"endpoint_url": access.endpoint_url, "anon": anonymous or access.anonymous}
    if not options["anon"]:
        options |= {"requester_pays": access.requester_pays, "profile": access.profile}
    usual_config = {
        "region_name": access.region,
        # The standard mode has a quota of retries, which a few threads use up in the first seconds of an outage.
        "retries": {"mode": "legacy", "total_max_attempts": ATTEMPTS},
        # Google's store and some others reject the checksums that botocore would add.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
    }
    return Bucket(name, config_kwargs=usual_config | config, **options)


def reader(url: str) -> Bucket:
    """Returns the file system through which a URL is read: with the credentials, unless it is a public source."""
    name, _ = split_url(url)
    if name not in LAKE_BUCKETS:  # a worker may not have met the bucket yet
        with suppress(WrongAddress):
            check_reachable(url)
    return bucket(name, anonymous=_is_public_source(name))


def _is_public_source(name: str) -> bool:
    return name in _public_buckets and name not in LAKE_BUCKETS


class Connection(NamedTuple):
    """A bucket's endpoint, region and credentials, for a library with an S3 client of its own."""

    endpoint_url: str | None
    region: str
    credentials: Any = None
    """botocore's frozen credentials, or None for a bucket that is read without any."""
    requester_pays: bool = False


def connection(url: str, public_region: str | None = None) -> Connection:
    """Returns how a bucket is reached. With `public_region`, it is a public one on Amazon's S3."""
    name, _ = split_url(url)
    access = access_to(name)
    if public_region:
        return Connection(access.endpoint_url or f"https://s3.{public_region}.amazonaws.com", public_region)

    check_reachable(url)
    is_unsigned = access.anonymous or _is_public_source(name)
    session = Session(profile=access.profile)
    config = Config(region_name=access.region, signature_version=UNSIGNED)
    client = session.create_client("s3", endpoint_url=access.endpoint_url, config=config).meta
    endpoint_url = None if client.endpoint_url.endswith("amazonaws.com") else client.endpoint_url
    credentials = None if is_unsigned else session.get_credentials().get_frozen_credentials()
    return Connection(endpoint_url, client.region_name or "us-east-1", credentials, access.requester_pays)


def read(url: str, start: int | None, end: int | None) -> bytes:
    """Returns an object's bytes from `start` up to `end`. Either may be left open."""
    name, key = split_url(url)
    last = "" if end is None else end - 1
    byte_range = {"Range": f"bytes={start or 0}-{last}"} if start or end else {}
    try:
        response = reader(url).call_s3("get_object", Bucket=name, Key=key, **byte_range)
    except Refused as error:
        if error.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the range starts past the end
            return b""
        raise
    return response["Body"].content


def list_pages(url: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Yields the pages of the listing of the keys that start with `url`."""
    name, prefix = split_url(url)
    while True:
        page = reader(url).call_s3("list_objects_v2", Bucket=name, Prefix=prefix, **options)
        yield page
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def create(url: str, content: bytes) -> bool:
    """Writes an object only if its key is free, and tells whether the server took the write."""
    name, key = split_url(url)
    try:
        bucket(name).call_s3("put_object", Bucket=name, Key=key, Body=content, IfNoneMatch="*")
    except Refused as error:
        if error.status == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise
    return True


def delete(urls: list[str]) -> None:
    """Deletes objects of one bucket, with as many in each request as S3 allows."""
    for start in range(0, len(urls), KEYS_PER_DELETE):
        name = split_url(urls[0])[0]
        objects = [{"Key": split_url(url)[1]} for url in urls[start : start + KEYS_PER_DELETE]]
        bucket(name).call_s3("delete_objects", Bucket=name, Delete={"Objects": objects, "Quiet": True})


def describe_object(url: str) -> dict[str, Any] | None:
    """Returns the entry that a listing would have for one object, or None if it is absent or cannot be read."""
    name, key = split_url(url)
    with suppress(FileNotFoundError, Refused):
        if key:
            head = reader(url).call_s3("head_object", Bucket=name, Key=key)
            return {
                "Key": key,
                "Size": head["ContentLength"],
                "ETag": head["ETag"],
                "LastModified": head["LastModified"],
            }
    return None


def check_reachable(url: str) -> None:
    """Makes the first contact with a bucket. A slip in the address fails at once, where other calls keep trying.

    A source for which the credentials are missing or refused is tried without any, since it may be public.
    """
    name, _ = split_url(url)
    if name in _signed_buckets or _is_public_source(name):
        return
    try:
        _try_reading(url, anonymous=False)
        _signed_buckets.add(name)
    except InputError:
        raise
    except FileNotFoundError:
        raise WrongAddress(f"{url}: the bucket {name} does not exist. Create it, or correct the address.") from None
    except ParamValidationError as error:
        raise WrongAddress(f"{url}: {str(error).splitlines()[0]} {CHECK_NETWORK}") from None
    except Unreachable as error:
        raise WrongAddress(f"{url}: {error.__cause__}. {CHECK_NETWORK}") from None
    except Refused as refusal:
        if refusal.status in DENIED_STATUSES:
            _require_public(url, refusal)
    except StorageError:
        pass  # a server is there, and later requests are more patient


def _require_public(url: str, refusal: Refused) -> None:
    """Notes that a source can be read without credentials, or else raises the refusal of the credentials."""
    name, _ = split_url(url)
    if name not in LAKE_BUCKETS:
        with suppress(StorageError, FileNotFoundError):
            _try_reading(url, anonymous=True)
            _public_buckets.add(name)
            return
    if isinstance(refusal, UnusableCredentials):
        raise WrongAddress(str(refusal)) from None
    cause = f"the server refused the credentials ({refusal.code})."
    raise WrongAddress(f"{url}: {cause} {CHECK_CREDENTIALS} {OTHER_ACCESS}") from None


def _try_reading(url: str, *, anonymous: bool) -> None:
    """Lists a folder once, or where a listing is refused, looks at the object."""
    name, key = split_url(url)
    store = bucket(name, anonymous=anonymous, **IMPATIENT)
    try:
        store.call_s3("list_objects_v2", Bucket=name, Prefix=f"{key}/" if key else "", MaxKeys=1)
    except Refused:
        with suppress(Refused, FileNotFoundError):
            if key:
                store.call_s3("head_object", Bucket=name, Key=key)
                return
        raise
