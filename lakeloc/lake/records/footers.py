"""What a run leaves on record: the footers of its tables, and the owners of its work folder."""

from pydantic import ConfigDict, Field

from lakeloc.lake.formats import Fields, Record, with_defaults


class RunFacts(Fields):
    """An annotation's findings, for its row of `runs`. Further fields are its family's `run_counts`."""

    model_config = ConfigDict(extra="allow")

    n_rows: int | None = None
    species: str | None = None
    unknown_fraction: float | None = None

    def count(self, name: str) -> int | None:
        """Returns one of a family's own counts, or None if the run has none of that name."""
        return (self.model_extra or {}).get(name)


class Footer(Record):
    """A published file's record of its run. From `tables` on, the fields are filled in a run's main table."""

    UPGRADES = (with_defaults, with_defaults)

    run: str
    dataset_version: int
    model_version: int | None
    tables: list[str] = []
    weights_sha256: str | None = None
    row: RunFacts = Field(default_factory=RunFacts)
    warnings: list[str] = []
    spec: str | None = None
    recipe: str | None = None
    """A hash of all that decides a row's call, apart from the row itself."""
    unknown_below: list[float] = []
    """The thresholds that were used. They may differ from file to file."""
    notes: dict[str, str] = {}
    """The family's own sentences on how the calls were made, by their subject."""
    follows: str | None = None
    """The annotation that a comparison is of, or into which a finer model's calls were merged."""
    created_at: str | None = None
    lakeloc_version: str | None = None
    """Before format 3, only the table `runs` had these two."""


class WorkOwners(Record):
    """The dataset and the model that a work folder belongs to, so that removing either takes it along."""

    dataset: str | None
    dataset_version: int | None
    model: str | None
    model_version: int | None

    def version_of(self, kind: str) -> int | None:
        """Returns the version of the dataset, or of the model. It is None while that is being made."""
        return getattr(self, f"{kind}_version")
