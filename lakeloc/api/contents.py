"""The functions that run any job, and that show and tidy what the lake holds.

In each, `lake` is a folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
"""

import os
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from lakeloc.api import arguments
from lakeloc.cells.celltypist import catalogue
from lakeloc.lake.commits.runs import runs_table
from lakeloc.lake.models import auto_choices
from lakeloc.lake.names import is_path
from lakeloc.lake.opening import open_lake
from lakeloc.lake.records.datasets import Dataset
from lakeloc.pipelines import cleaning, contents, jobs
from lakeloc.pipelines.jobfile import read_job
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.pipelines.naming import stored_name
from lakeloc.results import overview, tables
from lakeloc.results.model import Location, as_frame


def read_table(
    name: str,
    *,
    lake: Location | None = None,
    dataset: str | None = None,
    model: str | None = None,
    history: bool = False,
) -> pd.DataFrame:
    """Reads a table of results. Its maps, such as `obs`, become dicts.

    Args:
        name: The table, such as "cell_predictions", "metrics" or "runs".
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        dataset: Keep only the rows of this dataset, given by its name or by the path that it was read from.
        model: Keep only the rows of the model with this name, or of the one that "auto" chose.
        history: Return the rows of every finished run, and not only the current ones.
    """
    opened = open_lake(lake)
    if dataset and is_path(dataset):
        dataset = stored_name(opened, dataset)
    if model and auto_choices.means_auto(opened, model):
        model = auto_choices.choice_for(opened, dataset) if dataset else auto_choices.only_choice(opened)
    return as_frame(tables.read(opened, name, history=history, dataset=dataset, model=model))


def run(spec: Mapping[str, Any] | Location, *, lake: Location | None = None) -> pd.DataFrame:
    """Runs a job, and returns its rows of the `runs` table. If the caller has started Ray, the job uses it.

    Args:
        spec: A job file's content as a dict, the file's path, or the name of a shipped job.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
    """
    if isinstance(spec, Mapping):
        parsed = parse_spec(spec, "the job")
    else:
        parsed = parse_spec(read_job(os.fspath(spec)), os.fspath(spec))
    return as_frame(runs_table(jobs.run(open_lake(lake), parsed).runs))


def query(sql: str, *, lake: Location | None = None) -> pd.DataFrame:
    """Runs DuckDB's SQL over the lake's tables, and returns the result."""
    return as_frame(tables.query(open_lake(lake), sql))


def ls(*, lake: Location | None = None) -> pd.DataFrame:
    """Lists the lake's datasets and models, at their newest versions."""
    return as_frame(overview.listing(open_lake(lake)))


def models(*, celltypist: bool = False, lake: Location | None = None) -> pd.DataFrame:
    """Lists the models that ship with lakeloc and the lake's own, or with `celltypist` those of CellTypist."""
    return as_frame(catalogue.models_table() if celltypist else overview.models_table(open_lake(lake)))


def show(name: Location, *, lake: Location | None = None) -> str:
    """Returns a text on where a dataset or a model came from, and how good it is."""
    return "\n".join(contents.description(open_lake(lake), os.fspath(name)))


def terms(dataset: Any, *, lake: Location | None = None) -> pd.DataFrame:
    """Lists each label of a dataset with its term in the Cell Ontology. An edited copy can be `train`'s `terms`."""
    from lakeloc.cells.store.vocabulary import terms_table

    opened = open_lake(lake)
    return as_frame(terms_table(Dataset.open(opened, arguments.stored_dataset(opened, dataset))))


def tissues() -> pd.DataFrame:
    """Lists which cell types occur in which tissues."""
    from lakeloc.cells.taxonomy.cell_types import TissueTable

    return as_frame(TissueTable.read().as_table())


def rm(name: Location, *, kind: Literal["dataset", "model"] | None = None, lake: Location | None = None) -> list[str]:
    """Removes one version of a dataset or model, or all, with their tables. Returns what is left in place.

    It does not ask first, and it cannot be undone. `kind` is needed if a dataset and a model share the name.
    """
    removal = contents.plan_removal_of(open_lake(lake), os.fspath(name), kind)
    removal.carry_out()
    return removal.left_in_place


def clean(
    *,
    dry_run: bool = False,
    lake: Location | None = None,
    keep_versions: int | None = None,
    keep_days: float | None = None,
) -> list[str]:
    """Removes work that was abandoned more than a day ago, and returns the paths in the lake of what it removes.

    With `keep_versions` or `keep_days`, it also removes the versions and past results that neither keeps, unless they
    are current or something that stays needs them.
    """
    return cleaning.clean(open_lake(lake), keep_versions=keep_versions, keep_days=keep_days, dry_run=dry_run)


def verify(*, lake: Location | None = None) -> list[str]:
    """Reads every dataset, model and table. Returns a message with a remedy for each that is damaged."""
    return list(contents.verification(open_lake(lake)).problems())
