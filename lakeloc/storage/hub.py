"""Exported models on the Hugging Face hub: `hf://owner/name[@revision]`. The hub's own client keeps the cache."""

import re
from pathlib import Path

from lakeloc.errors import InputError, StorageError

ADDRESS = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^\s@]+))?")


def _download(address: str, name: str) -> Path:
    """Returns the path of a model's file in the hub's cache, and downloads the file if it is not there."""
    from huggingface_hub import errors, hf_hub_download

    parts = ADDRESS.fullmatch(address)
    if not parts:
        raise InputError(f"{address} is not a model's address. Write hf://owner/name, or hf://owner/name@revision.")
    try:
        return Path(hf_hub_download(parts["repository"], name, revision=parts["revision"]))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise InputError(f"The hub has no {address}. Check its name; for a private model, set HF_TOKEN.") from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            raise FileNotFoundError(f"{address}/{name}") from None
        raise StorageError(
            f"{address} is not in the cache, and the hub did not deliver it. Try again later."
        ) from error
    except errors.EntryNotFoundError:
        raise FileNotFoundError(f"{address}/{name}") from None


def read(url: str) -> bytes:
    """Returns the content of the file `hf://owner/name[@revision]/FILE`."""
    address, _, name = url.rpartition("/")
    return _download(address, name).read_bytes()


def pinned(address: str, name: str) -> str:
    """Returns the address with the commit at which the file `name` is now, so that every worker gets the same model."""
    repository = address.partition("@")[0]
    commit = _download(address, name).parent.name
    return f"{repository}@{commit}"
