"""The kinds of job that only cells have. Each imports its room when it runs, since some take seconds to load."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

from lakeloc.cells.analysis.options import CountOptions
from lakeloc.engine.choosing import map_on_cpus
from lakeloc.errors import InputError
from lakeloc.family import FamilyJob, Outcome
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.root import Lake
from lakeloc.results.outputs import check_output, writing_output
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Commas, ModelReference, OutputPath, PathMark, Texts

SUMS_SUFFIXES = (".h5ad", ".rds", ".csv")


class Relabel(FamilyJob):
    """A job that applies a table of corrections or of metadata, as a new version of a dataset."""

    kind: Literal["relabel"] = "relabel"
    labels: Annotated[str, PathMark("table")]
    label_column: str | None = None
    by: Commas = []

    NO_EFFECT_ON_RESULT = ("dataset", "labels")

    def run(self, lake: Lake) -> Outcome:
        from lakeloc.cells.ingest.relabelling import relabel

        row = relabel(lake, self, self.dataset, self.labels, self._corrections)
        line = f"Dataset {row.dataset_reference}: {row.n_rows:,} rows relabelled"
        return Outcome([row], [line], amended=row.dataset)

    def dry_run(self, lake: Lake) -> Iterator[str]:
        from lakeloc.cells.ingest.relabelling import preview

        yield preview(lake, self.dataset, self.labels, self._corrections)

    def _corrections(self, dataset: Dataset[Any], url: str) -> Any:
        from lakeloc.cells.analysis.review import automatic_keys
        from lakeloc.cells.ingest.corrections import Corrections

        return Corrections(dataset, url, self.label_column, self.by, automatic_keys)


class CountingJob(FamilyJob, CountOptions):
    """A job on the cells of a result by their types. It writes nothing to the lake, and so works on a read-only one."""

    model: ModelReference
    by: Commas = []
    where: Texts = []
    to: OutputPath = None

    def _open(self, lake: Lake, *suffixes: str) -> Predictions[Any]:
        """Checks the target, and opens the result."""
        if self.to:
            if not self.to.lower().endswith(suffixes):
                raise InputError(f"{self.to}: give --to a name that ends in {' or '.join(suffixes)}.")
            check_output(lake, lake.resolve(self.to))
        predictions = Predictions.open(lake, self.dataset, self.model)
        predictions.require_family("cells", f"A {self.kind}")
        return predictions


class Composition(CountingJob):
    """A job that counts each cell type in each sample or condition."""

    kind: Literal["composition"] = "composition"

    def run(self, lake: Lake) -> Outcome:
        from lakeloc.cells.analysis.composition import composition
        from lakeloc.cells.analysis.counting import TypeCounter
        from lakeloc.results.export import ExportOptions, write_rows_as_csv

        counter = TypeCounter(self._open(lake, ".csv"), self)
        table = composition(counter, self.by, self.where)
        counter.report()
        if not self.to:
            return Outcome(table=table)
        with writing_output(lake, lake.resolve(self.to)) as draft:
            write_rows_as_csv([table], draft, ExportOptions())
        return Outcome(lines=[f"Wrote {lake.resolve(self.to)}"], table=table)

    def dry_run(self, lake: Lake) -> Iterator[str]:
        yield f"The cells of {self._open(lake, '.csv').dataset} would be counted"


class Pseudobulk(CountingJob):
    """A job that sums the counts of each sample and cell type."""

    kind: Literal["pseudobulk"] = "pseudobulk"

    def summed(self, lake: Lake) -> Any:
        """Returns the sums as an AnnData, and writes them to the job's `to` if it has one."""
        from lakeloc.cells.analysis.counting import TypeCounter
        from lakeloc.cells.analysis.pseudobulk import pseudobulk
        from lakeloc.cells.export.sums import write_sums

        counter = TypeCounter(self._open(lake, *SUMS_SUFFIXES), self)
        adata = pseudobulk(counter, self.by, self.where, partial(map_on_cpus, self))
        counter.report()
        if self.to:
            write_sums(lake, adata, lake.resolve(self.to))
        return adata

    def run(self, lake: Lake) -> Outcome:
        from lakeloc.cells.export.sums import files_of

        if not self.to:
            raise InputError("to is missing. Give the name of the .h5ad, .rds or .csv file to write.")
        self.summed(lake)
        return Outcome(lines=files_of(lake.resolve(self.to)))

    def dry_run(self, lake: Lake) -> Iterator[str]:
        yield f"The counts of {self._open(lake, *SUMS_SUFFIXES).dataset} would be summed"
