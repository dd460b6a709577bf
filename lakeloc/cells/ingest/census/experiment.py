"""Which experiment an address means: a species of a release of the Census, or any other one."""

import re
from dataclasses import dataclass
from typing import Any

from lakeloc import storage
from lakeloc.cells.biology.species import census_name
from lakeloc.cells.formats.soma import PRESENCE, SomaStore
from lakeloc.errors import InputError, StorageError, require_extra, short_list
from lakeloc.lake.addresses import stamps
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake

SCHEME = "census://"
STABLE = "stable"


@dataclass(frozen=True)
class Experiment:
    """A SOMA experiment. If it is a species of a Census, that Census is known too."""

    store: SomaStore
    name: str
    """What the sources of its cells start with."""
    stamp: str
    """Changes when the content does."""
    census: SomaStore | None = None
    release: str | None = None

    @classmethod
    def at(cls, lake: Lake, url: str, census_key: str | None) -> "Experiment":
        """Finds the experiment at a source. `census_key` is the release or the address that `census://` means."""
        if url.startswith(SCHEME):
            species = url.removeprefix(SCHEME).strip("/")
            if census_key and is_location(census_key):
                return cls._of_census(SomaStore(lake.resolve(census_key)), species)
            store, release = _published(census_key or STABLE)
            return cls._of_census(store, species, release)

        if census_key:
            raise InputError(f"The key census says what {SCHEME} means, and the source is {url}. Leave it out.")
        if in_a_census := re.fullmatch(r"(.+)/census_data/([^/]+)", url):
            return cls._of_census(SomaStore(in_a_census[1]), in_a_census[2])
        stamp = digest(stamps(require_files([url])))
        with SomaStore(url).open() as opened:
            if opened.soma_type == "SOMAExperiment":
                return cls(SomaStore(url), url, stamp)
        return cls._of_census(SomaStore(url), "")

    @classmethod
    def _of_census(cls, census: SomaStore, species: str, release: str | None = None) -> "Experiment":
        """A published release never changes, and a copy elsewhere is known by its files."""
        stamp = release or digest(stamps(require_files([census.url])))
        with census.open() as opened, census.translating_errors():
            if "census_data" not in opened:
                raise InputError(f"{census.url} is neither a Census nor a SOMA experiment. Check the address.")
            key = _species_key(opened, species, census)
            experiment = opened["census_data"][key]
            if PRESENCE not in experiment.ms["RNA"]:
                raise InputError(f"{census.url} has no {PRESENCE}, and so is not in the Census's schema.")
            url = experiment.uri.removeprefix("file://").rstrip("/")
            release = release or _build_date(opened)
        return cls(SomaStore(url, census.public_region), f"{SCHEME}{key}@{release}", stamp, census, release)

    @property
    def as_input(self) -> storage.File:
        """What stands for the experiment in the id of a run."""
        return storage.File(self.name, 0, self.stamp, 0)

    def datasets(self) -> dict[str, dict[str, Any]]:
        """Reads the Census's table of datasets, by their ids."""
        if not self.census:
            return {}
        with self.census.open() as opened, self.census.translating_errors():
            rows = opened["census_info"]["datasets"].read().concat().to_pylist()
        return {row["dataset_id"]: row for row in rows}


def _published(release: str) -> tuple[SomaStore, str]:
    """Looks a release up in the Census's directory. Returns its address, and its date."""
    client = require_extra("cellxgene_census", "census", "The CELLxGENE Census")
    try:
        directory = client.get_census_version_directory()
    except OSError as error:  # those of requests are among them
        remedy = "Check the network, or give the address of a copy with --set census=ADDRESS."
        raise StorageError(f"The Census's list of releases cannot be had ({type(error).__name__}). {remedy}") from None
    if release not in directory:
        raise InputError(f"The Census has no release {release}. Set census to one of: {short_list(directory, 20)}.")
    location = directory[release]["soma"]
    return SomaStore(location["uri"].rstrip("/"), location.get("s3_region")), directory[release]["release_build"]


def _species_key(opened: Any, species: str, census: SomaStore) -> str:
    """Returns the Census's key for a species. Without a species, the Census must have just one."""
    keys = sorted(opened["census_data"])
    if census_name(species) in keys:
        return census_name(species)
    if not species and len(keys) == 1:
        return keys[0]
    cause = f"{census.url} has no species {species}." if species else f"{census.url} has several species."
    sources = short_list((SCHEME + key for key in keys), 20)
    raise InputError(f"{cause} Use one of {sources}; for a copy of the Census, add --set census=ADDRESS.")


def _build_date(opened: Any) -> str:
    has_summary = "summary" in opened["census_info"]
    rows = opened["census_info"]["summary"].read().concat().to_pylist() if has_summary else []
    return next((row["value"] for row in rows if row["label"] == "census_build_date"), "undated")
