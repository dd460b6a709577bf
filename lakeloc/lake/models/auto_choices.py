"""The model that `--model auto` chose for each dataset, so that later commands can say `auto` too."""

import time

from lakeloc.errors import InputError, short_list
from lakeloc.lake.formats import Record
from lakeloc.lake.records.versions import DATASET, MODEL, find
from lakeloc.lake.root import STATE, Lake

AUTO = "auto"
FOLDER = f"{STATE}/auto"
CANDIDATES = f"{STATE}/auto-candidates"


class AutoChoice(Record):
    """The model that was last chosen for one dataset."""

    dataset: str
    model: str
    at: float


def means_auto(lake: Lake, model: str) -> bool:
    """Whether a reference to a model leaves the choice to lakeloc. A lake's own model may have the name auto."""
    return model == AUTO and not find(lake, MODEL, AUTO)


def add_candidate(lake: Lake, model: str) -> None:
    """Notes that one of the lake's own models may be chosen, so that no choice has to open them all."""
    lake.write(f"{CANDIDATES}/{model}", b"")


def record_choice(lake: Lake, dataset: str, model: str) -> None:
    lake.write(f"{FOLDER}/{dataset}.json", AutoChoice(dataset=dataset, model=model, at=time.time()).encoded())


def choice_for(lake: Lake, dataset: str) -> str:
    """Returns the name of the model that was chosen for a dataset."""
    choice = lake.read_record(f"{FOLDER}/{dataset}.json", AutoChoice)
    if not choice:
        remedy = f"Name the model, or run `lakeloc annotate {dataset} --model auto` first."
        raise InputError(f"--model auto has chosen no model for {dataset}. {remedy}")
    return choice.model


def choices(lake: Lake) -> list[AutoChoice]:
    """Returns the choices for the datasets that the lake still has, oldest first."""
    recorded = (lake.read_record(path, AutoChoice) for path in lake.files(FOLDER))
    current = [choice for choice in recorded if choice and find(lake, DATASET, choice.dataset)]
    return sorted(current, key=lambda choice: choice.at)


def only_choice(lake: Lake) -> str:
    """Returns the one model that `--model auto` has chosen in this lake, and refuses none or several."""
    dataset_of_model = {choice.model: choice.dataset for choice in choices(lake)}
    if not dataset_of_model:
        raise InputError(f"--model auto has chosen no model in {lake.root}. Name one; `lakeloc models` lists them.")
    if len(dataset_of_model) > 1:
        listed = short_list(f"{model} for {dataset}" for model, dataset in dataset_of_model.items())
        raise InputError(f"--model auto has chosen several models in this lake ({listed}). Name one.")
    return next(iter(dataset_of_model))
