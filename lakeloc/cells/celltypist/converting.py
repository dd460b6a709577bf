"""From the pickle that CellTypist writes to the files of a lakeloc model."""

import csv
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors.numpy import save

from lakeloc.cells.celltypist.pickles import Instance, as_array, as_scalar, read_pickle
from lakeloc.cells.ingest.features import read_features
from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.store.records import CELLTYPIST, Calibration, CellCard
from lakeloc.cells.taxonomy import ontology
from lakeloc.errors import InputError
from lakeloc.lake.models.stored import CARD, WEIGHTS, sha256
from lakeloc.lake.names import slug
from lakeloc.lake.records.cards import About
from lakeloc.lake.records.manifests import Source, TrainedOn
from lakeloc.storage.checksums import checksum
from lakeloc.storage.parquet import parquet_bytes

MOST_BYTES = 256 << 20
MOST_NAMES = 100_000
LONGEST_NAME = 500
CLASSES = {
    "sklearn.linear_model._logistic.LogisticRegression",
    "sklearn.linear_model._stochastic_gradient.SGDClassifier",
    "sklearn.preprocessing._data.StandardScaler",
    # Before scikit-learn 0.22.
    "sklearn.linear_model.logistic.LogisticRegression",
    "sklearn.linear_model.stochastic_gradient.SGDClassifier",
    "sklearn.preprocessing.data.StandardScaler",
    # The loss that an SGDClassifier keeps, in each era.
    "sklearn.linear_model.sgd_fast.Log",
    "sklearn.linear_model._sgd_fast.Log",
    *(
        f"{module}.{name}"
        for module in ("_loss", "sklearn._loss._loss")
        for name in ("CyHalfBinomialLoss", "__pyx_unpickle_CyHalfBinomialLoss")
    ),
}
UNASSIGNED_BELOW = 0.5
"""CellTypist's own default for `p_thres`."""
MARKERS_PER_TYPE = 50
REMEDY = "Give a file that CellTypist's `Model.write` has saved."


@dataclass(frozen=True)
class _Classifier:
    """The content of a CellTypist model."""

    labels: list[str]
    features: list[str]
    coefficients: np.ndarray
    """Labels × features."""
    intercepts: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    description: dict[str, str]

    @classmethod
    def of(cls, pickled: dict[str, Any]) -> "_Classifier":
        """Takes the arrays out of a read pickle, as CellTypist uses them."""
        model = pickled["Model"].state
        scaler = pickled["Scaler_"].state
        labels = _texts(model["classes_"])
        coefficients = as_array(model["coef_"]).astype(np.float32)
        intercepts = as_array(model["intercept_"]).astype(np.float32)
        if len(labels) == 2 and len(coefficients) == 1:  # scikit-learn scores only the second of two classes
            coefficients = np.vstack([-coefficients, coefficients])
            intercepts = np.concatenate([-intercepts, intercepts])

        scales = as_array(scaler["scale_"]).astype(np.float32)
        means = as_array(scaler["mean_"]).astype(np.float32) if scaler["with_mean"] else np.zeros_like(scales)
        described = pickled["description"]
        description = {key: str(as_scalar(described.get(key)) or "") for key in ("details", "source", "version")}
        return cls(labels, _texts(model["features"]), coefficients, intercepts, means, scales, description)

    def __post_init__(self) -> None:
        n_labels = len(set(self.labels))
        n_features = len(self.features)
        arrays = (self.coefficients, self.intercepts, self.means, self.scales)
        shapes = [(n_labels, n_features), (n_labels,), (n_features,), (n_features,)]
        if n_labels < 2 or n_labels != len(self.labels) or [array.shape for array in arrays] != shapes:
            raise InputError("its labels, genes and coefficients do not fit each other, or two labels are the same.")
        if not all(np.isfinite(array).all() for array in arrays) or not (self.scales > 0).all():
            raise InputError("it holds numbers that are infinite or missing.")


def _texts(pickled: Instance | list[Any]) -> list[str]:
    """Returns the names in an array, or in the list that a user has put in its place."""
    values = pickled if isinstance(pickled, list) else as_array(pickled)[: MOST_NAMES + 1].tolist()
    if len(values) > MOST_NAMES:
        raise InputError(f"it is over the limit of {MOST_NAMES:,} genes or labels.")
    return [str(as_scalar(value))[:LONGEST_NAME] for value in values]


def _read_classifier(content: bytes, url: str) -> _Classifier:
    try:
        if len(content) > MOST_BYTES:
            raise InputError(f"it is over the limit of {MOST_BYTES >> 20} MiB.")
        with np.errstate(all="ignore"):  # what overflows is refused as infinite
            return _Classifier.of(read_pickle(content, CLASSES))
    except InputError as error:
        raise InputError(f"{url} is refused as a CellTypist model: {error} {REMEDY}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise InputError(f"{url} is not a CellTypist model, or is incomplete. {REMEDY}") from None


def _term_ids(labels: list[str]) -> dict[str, str]:
    """Returns each label's term: CellTypist's own for its immune labels, and else what the name safely matches."""
    rows = csv.DictReader((files(__package__) / "terms.csv").read_text("utf-8").splitlines())
    return ontology.ids_of(labels, {row["label"]: row["term_id"] for row in rows})


def _markers(labels: list[str], genes: list[str], coefficients: np.ndarray) -> pa.Table:
    """Lists the genes with the largest coefficients for each label."""
    rows = []
    for label, of_label in zip(labels, coefficients, strict=True):
        for rank, gene in enumerate(np.argsort(-of_label)[:MARKERS_PER_TYPE], start=1):
            rows.append({"label": label, "gene": genes[gene], "rank": rank, "score": float(of_label[gene])})
    return pa.Table.from_pylist(rows)


@lru_cache(1)  # one command opens its model several times
def convert(content: bytes, url: str) -> dict[str, bytes]:
    """Returns the files of the model in a CellTypist pickle, by their names."""
    classifier = _read_classifier(content, url)
    features = read_features(pd.DataFrame(index=classifier.features))
    genes = features.genes
    arrays = {
        "coefficients": np.ascontiguousarray(classifier.coefficients[:, features.kept]),
        "intercepts": classifier.intercepts,
        "means": classifier.means[features.kept],
        "scales": classifier.scales[features.kept],
    }
    pickle_hash = sha256(content)
    model_files = {
        # A model is known by its weights, and users rename a model's labels without training it again.
        WEIGHTS: save(arrays, metadata={"converted_from": pickle_hash}),
        "markers.parquet": parquet_bytes(_markers(classifier.labels, genes.symbols, arrays["coefficients"])),
    }

    file_name = url.rpartition("/")[2]
    description = classifier.description
    version = f" (version {description['version']})" if description["version"] else ""
    card = CellCard(
        name=slug(file_name.rpartition(".")[0]),
        family="cells",
        imported_from=CELLTYPIST,
        run=pickle_hash[:20],
        dataset=TrainedOn(name="", version=0, run=""),
        parent=None,
        ancestors=[],
        seed=0,
        trained_on="",
        n_rows={},
        warnings=[],
        about=About(
            summary=f"{description['details'] or 'A model that CellTypist has trained'}{version}",
            sources=[description["source"]] if description["source"] else [],
            not_for=["Reading the confidence as the chance of being right. It is CellTypist's, and is not calibrated."],
        ),
        sources=[Source(name=file_name, checksum=f"SHA-256 {pickle_hash}")],
        settings=CellSettings(),
        labels=classifier.labels,
        label_ids=_term_ids(classifier.labels),
        genes=genes.symbols,
        aliases=features.names if any(features.ids) else genes.aliases,
        species=features.species,
        calibration=Calibration(gene_shares=[1], temperatures=[1], unknown_below=[UNASSIGNED_BELOW]),
        tables=["markers"],
        checksums={name: checksum(file) for name, file in model_files.items()},
        weights_sha256=sha256(model_files[WEIGHTS]),
    )
    return model_files | {CARD: card.encoded()}
