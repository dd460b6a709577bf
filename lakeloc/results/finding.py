"""Finding the published result that a user means by a dataset and a model."""

from collections.abc import Callable
from typing import NamedTuple

from lakeloc.lake.commits.tables import current_path, history_folder, read_footer
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import is_location, split_reference, with_hash_suffix
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.versions import MODEL, find
from lakeloc.lake.root import Lake


class _Place(NamedTuple):
    """A name under which a model's results may be published, and the test that a result there is that model's."""

    name: str
    is_of_the_model: Callable[[Footer], bool]


def find_result(
    lake: Lake, table: str, dataset: str, dataset_version: int | None, model: str
) -> tuple[str, Footer] | None:
    """Returns the name under which the result is published, and its footer. The current one comes before past ones."""
    for place in _places_of(lake, model):
        if footer := _result_at(lake, table, dataset, dataset_version, place):
            return place.name, footer
    return None


def results_of_version(lake: Lake, table: str, dataset: str, dataset_version: int) -> dict[str, Footer]:
    """Returns the footer of each model's current or latest result on a version of a dataset, by the model's name."""
    names = (folder.removeprefix("model=") for folder in lake.children(f"history/{table}/dataset={dataset}"))
    footers = {name: _result_at(lake, table, dataset, dataset_version, _Place(name, bool)) for name in names}
    return {name: footer for name, footer in footers.items() if footer}


def _result_at(lake: Lake, table: str, dataset: str, dataset_version: int | None, place: _Place) -> Footer | None:
    current = _footers_that_fit(lake, [current_path(table, dataset, place.name)], dataset_version, place)
    if current:
        return current[0]
    past = _footers_that_fit(lake, lake.files(history_folder(table, dataset, place.name)), dataset_version, place)
    return _latest(lake, past) if past else None


def _footers_that_fit(lake: Lake, paths: list[str], dataset_version: int | None, place: _Place) -> list[Footer]:
    footers = filter(None, (read_footer(lake, path) for path in paths))
    of_version = (footer for footer in footers if dataset_version in (None, footer.dataset_version))
    return list(filter(place.is_of_the_model, of_version))


def _places_of(lake: Lake, reference: str) -> list[_Place]:
    """Returns the places where the results of a model may be, in the order in which they are tried."""
    if is_location(reference):
        return _places_of_export(lake, reference)
    name, number = split_reference(reference)
    if number or not find(lake, MODEL, name):
        return [_Place(name, lambda footer: number in (None, footer.model_version))]
    return [_Place(name, lambda footer: footer.model_version is not None)]


def _places_of_export(lake: Lake, location: str) -> list[_Place]:
    model = StoredModel.open(lake, location)
    name = model.card.name
    weights = model.weights_sha256

    def is_of_the_export(footer: Footer) -> bool:  # format 1 did not record the weights
        return footer.model_version is None and footer.weights_sha256 in (weights, None)

    in_the_lake = _places_of(lake, str(model)) if model.number else []
    return [*in_the_lake, _Place(with_hash_suffix(name, weights), is_of_the_export), _Place(name, is_of_the_export)]


def _latest(lake: Lake, footers: list[Footer]) -> Footer:
    """Returns the footer of the last run to finish. Before format 3, only the table `runs` can tell."""
    if len(footers) == 1 or any(footer.created_at for footer in footers):
        return max(footers, key=lambda footer: footer.created_at or "")
    from lakeloc.results import tables

    runs = tables.read(lake, "runs", kind="annotate", status="succeeded").sort_by("finished_at")["run"].to_pylist()
    order = {run: position for position, run in enumerate(runs)}
    return max(footers, key=lambda footer: order.get(footer.run, -1))
