"""The settings of each bucket: the standard ones of AWS, or those in LAKELOC_BUCKETS."""

import os
from functools import cache

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from lakeloc.errors import InputError, short_list

VARIABLE = "LAKELOC_BUCKETS"
LAKE_BUCKETS: set[str] = set()
"""The buckets of the lakes that this process has opened. Without credentials, a lake could look empty."""


class BucketAccess(BaseModel, extra="forbid", frozen=True, defer_build=True):
    """The settings of one bucket. They hold no secret: a profile names the credentials."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False


def split_url(url: str) -> tuple[str, str]:
    """Splits an s3:// URL into the bucket's name and the key."""
    name, _, key = url.removeprefix("s3://").partition("/")
    return name, key


def access_to(bucket: str) -> BucketAccess:
    """Returns the user's settings for a bucket, or the standard ones."""
    return _parse(os.environ.get(VARIABLE, "")).get(bucket, BucketAccess())


@cache
def _parse(text: str) -> dict[str, BucketAccess]:
    try:
        return TypeAdapter(dict[str, BucketAccess]).validate_python(yaml.load(text, yaml.BaseLoader) or {})
    except (yaml.YAMLError, ValidationError):
        example = "{my-bucket: {requester_pays: true}}"
        keys = short_list(BucketAccess.model_fields)
        raise InputError(f"{VARIABLE} cannot be read. Write it as '{example}', with any of: {keys}.") from None
