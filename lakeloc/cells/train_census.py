"""The job `train-census`: a training that takes its reference from the CELLxGENE Census."""

from collections import Counter
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from lakeloc.cells.biology.gene_tables import SPECIES
from lakeloc.cells.biology.species import CENSUS_NAMES, census_name
from lakeloc.cells.ingest.options import CensusKey
from lakeloc.cells.store.records import STUDY, WHOLE_BODY
from lakeloc.lake.names import check_name, slug
from lakeloc.lake.records.datasets import LABEL, Dataset
from lakeloc.spec import Positive, Train
from lakeloc.tabular import conditions

CELLS_PER_TYPE = 200
CELLS_PER_TYPE_OF_THE_WHOLE_BODY = 50
FEWEST_STUDIES_OF_AN_ATLAS = 3
CELLS_IN_MEMORY = 200_000
NOT_FOR = [
    "Diseased or malignant cells, unless the job chose them. They get the name of their nearest normal type.",
    "Diagnosis, or any other clinical use.",
]


class TrainCensus(Train):
    """A training on one tissue of the Census, or on all. docs/census.md explains each key."""

    kind: Literal["train-census"] = "train-census"  # type: ignore[assignment]
    tissue: str
    species: str = "homo_sapiens"
    census: CensusKey = None
    cells_per_type: Positive | None = None
    model: str = ""

    @model_validator(mode="before")
    @classmethod
    def _require_data(cls, given: Any) -> Any:
        """Replaces the check for a dataset, since this job makes its own."""
        return given

    @model_validator(mode="after")
    def _fill_in_the_ingest(self) -> Self:
        """Names the model and its dataset after the tissue, and hands the choice of cells to the ingest."""
        if self.references or self.per or self.from_model:
            raise ValueError("train-census takes no references, per or from. Use train on its dataset")
        species = census_name(self.species)
        common_name = next((name for name, key in CENSUS_NAMES.items() if key == species), species)
        words = ["census", self.tissue] if common_name == "human" else ["census", common_name, self.tissue]
        self.model = check_name(self.model or slug(" ".join(words).replace("_", " ")))
        self.dataset = self.dataset or self.model

        usual_size = CELLS_PER_TYPE_OF_THE_WHOLE_BODY if self.tissue == WHOLE_BODY else CELLS_PER_TYPE
        self.ingest = (self.ingest or {}) | {
            "kind": "ingest-cells",
            "sources": [f"census://{species}"],
            "census": self.census,
            "census_tissue": self.tissue,
            "cells_per_type": self.cells_per_type or usual_size,
            "where": self.where,
        }
        return self

    def completed_for(self, dataset: Dataset[Any]) -> Train:
        """Returns the plain training, with what the stored studies decide: which are held out, and the preset."""
        job = Train.model_construct(**{name: getattr(self, name) for name in Train.model_fields if name != "kind"})
        labels_of_study = _labels_of_each_study(dataset)
        n_studies = len(labels_of_study)
        changes: dict[str, Any] = {"where": [], "about": self._about(dataset)}

        if self.test_fraction and not (self.test_where or self.split_by):
            if n_studies > 1:
                held_out = _studies_to_hold_out(labels_of_study, self.test_fraction, self.seed)
                changes["test_where"] = [conditions.equals(STUDY, *held_out)]
                n_studies -= len(held_out)
            else:
                changes["split_by"] = "donor_id" if _has_several_donors(dataset) else None

        if not self.preset and n_studies >= FEWEST_STUDIES_OF_AN_ATLAS and dataset.manifest.species in SPECIES:
            settings = {"depth": 2, "cells_in_memory": CELLS_IN_MEMORY} | self.settings
            changes |= {"preset": "atlas", "settings": settings, "validation_fraction": 0}  # it calibrates by folds
        return job.with_keys(**{"preset": self.preset or "transformer"} | changes)

    def _about(self, dataset: Dataset[Any]) -> Any:
        cells = "Cells of the whole body" if self.tissue == WHOLE_BODY else f"Cells of {self.tissue}"
        summary = f"{cells}, from release {dataset.manifest.census.release} of the CELLxGENE Census"
        return self.about.model_copy(
            update={"summary": self.about.summary or summary, "not_for": self.about.not_for or NOT_FOR}
        )


def _labels_of_each_study(dataset: Dataset[Any]) -> dict[str, set[str]]:
    pairs = dataset.categories([STUDY, LABEL]).to_pandas().drop_duplicates().dropna()
    return {study: set(rows[LABEL]) for study, rows in pairs.groupby(STUDY, observed=True)}


def _has_several_donors(dataset: Dataset[Any]) -> bool:
    return len(dataset.categories(["donor_id"])["donor_id"].unique()) > 1


def _studies_to_hold_out(labels_of_study: dict[str, set[str]], fraction: float, seed: int) -> list[str]:
    """Picks that share of the studies at random, among those whose absence costs the model the fewest types.

    An atlas names a type only if two studies have it, so leaving it one costs it too.
    """
    n_studies = Counter(label for labels in labels_of_study.values() for label in labels)
    candidates = np.random.default_rng(seed).permutation(sorted(labels_of_study)).tolist()

    def share_lost(study: str) -> float:
        return float(np.mean([n_studies[label] <= 2 for label in labels_of_study[study]]))

    held_out = []
    for _ in range(min(max(1, round(fraction * len(candidates))), len(candidates) - 1)):
        study = min(candidates, key=share_lost)
        candidates.remove(study)
        n_studies.subtract(labels_of_study[study])
        held_out.append(study)
    return sorted(held_out)
