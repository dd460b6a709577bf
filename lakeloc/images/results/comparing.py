"""Which proteins move between conditions. The patient is the replicate, and an organ is compared with itself."""

import re
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.effects import SIZE, Comparison, Measurements, effects_of, samples_of
from lakeloc.images.store.records import DIRECT_COLUMNS, GRADES, NUCLEI, ImageManifest
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Compare

ORGAN_STRATUM = "organ"
"""The organ's name as a term of the design."""

# Columns of the frames of images and of patients.
ORGAN_COLUMN = "lakeloc:organ"
STAIN_COLUMN = "lakeloc:stain"
SCORE_PREFIX = "score:"
LOCATIONS = "locations"

ORGANS = {
    "cervical": "cervix", "cervix, uterine": "cervix", "colorectal": "colon", "rectum": "colon",
    "endometrial": "endometrium", "ovarian": "ovary", "pancreatic": "pancreas", "renal": "kidney",
    "thyroid gland": "thyroid", "urothelial": "urinary bladder", "glioma": "cerebral cortex", "melanoma": "skin",
    "lymphoma": "lymph node", "head and neck": "oral mucosa",
}  # fmt: skip
"""Where the Human Protein Atlas's cancers arise, in its own words for tissues. It is model-labelled."""
SEPARATING_AUC = 0.9  # the chance that the stronger stain of two patients tells their conditions


def organ_of(tissue: str | None) -> str:
    """Returns the organ of a normal tissue or of a cancer, under one name for both."""
    name = re.sub(r" (cancer|carcinoma|tumou?r|\d)$", "", (tissue or "").casefold())
    return ORGANS.get(name, name)


def _column_values(rows: pa.Table, name: str) -> list[str | None]:
    """Returns a dataset's column from predictions, which hold it as a column of their own or in the map `meta`."""
    if name in DIRECT_COLUMNS:
        return rows[name].to_pylist()
    return pc.map_lookup(rows["meta"], name, "first").to_pylist()


def _called_images(
    predictions: Predictions[ImageManifest], study: StudyColumns, spec: Compare
) -> Iterator[pd.DataFrame]:
    """Yields frames with a row for each image that has the measure: its protein, design, stain, organ and scores."""
    measure = spec.measure or LOCATIONS
    by_nuclei = measure != LOCATIONS
    columns = [*DIRECT_COLUMNS, "meta", "scores", "stained_fraction", "is_unknown", measure]
    for rows in predictions.selected(columns, spec.where):
        rows = rows.filter(rows[measure].is_valid() if by_nuclei else pc.invert(rows["is_unknown"]))

        design_values = {name: _column_values(rows, name) for name in ["protein", *study.columns]}
        frame = pd.DataFrame(design_values, dtype=object)
        frame[STAIN_COLUMN] = rows["stained_fraction"].to_numpy()
        frame[ORGAN_COLUMN] = [organ_of(tissue) for tissue in rows["tissue"].to_pylist()]

        scores = pd.DataFrame([dict(pairs) for pairs in rows["scores"].to_pylist()])
        if by_nuclei:
            scores = rows.select([measure]).to_pandas()
        yield frame.join(scores.add_prefix(SCORE_PREFIX))


def _patient_means(images: pd.DataFrame, study: StudyColumns) -> pd.DataFrame:
    """Returns a row for each patient, condition and organ: the mean stain and scores, and the number of images."""
    keys = list(dict.fromkeys([*study.columns, ORGAN_COLUMN]))
    groups = images.groupby(keys)
    score_columns = [name for name in images if name.startswith(SCORE_PREFIX)]
    means = groups[[STAIN_COLUMN, *score_columns]].mean()
    return means.assign(**{SIZE: groups.size()}).reset_index()


def _in_comparable_organs(patients: pd.DataFrame, by: str) -> pd.DataFrame:
    """Returns the patients whose organ is in several conditions, with the organ as a column for the design.

    An organ that is in one condition alone has nothing to be compared with.
    """
    n_conditions = patients.groupby(ORGAN_COLUMN)[by].transform("nunique")
    comparable = patients[n_conditions > 1].reset_index(drop=True)
    if not len(comparable):
        raise InputError(f"no tissue has images of several values of {by}.")
    return comparable.assign(**{ORGAN_STRATUM: comparable[ORGAN_COLUMN].to_numpy()})


def _design_for(patients: pd.DataFrame, study: StudyColumns, levels: list[str]) -> tuple[pd.DataFrame, Design]:
    """Returns those of a protein's patients that can be compared, and their design. Raises `InputError` if none can."""
    study.check_samples(patients)
    strata = None if study.by == "tissue" else ORGAN_STRATUM
    if strata:
        patients = _in_comparable_organs(patients, study.by)

    reference, *others = levels
    conditions = set(patients[study.by])
    present_others = [level for level in others if level in conditions]
    design_levels = [reference, *present_others] if present_others else levels
    return patients, Design.of(study, patients, design_levels, strata)


def _stain_separates(patients: pd.DataFrame, by: str, levels: list[str]) -> bool:
    """Returns whether the stained fraction alone tells some condition's patients from the reference's."""
    reference, *others = (patients[STAIN_COLUMN][patients[by] == level] for level in levels)
    for other in others:
        test = stats.mannwhitneyu(reference, other)
        auc = test.statistic / len(reference) / len(other)
        if max(auc, 1 - auc) >= SEPARATING_AUC and test.pvalue <= 0.1:
            return True
    return False


def _drop_incomplete(images: pd.DataFrame, study: StudyColumns) -> tuple[pd.DataFrame, list[str]]:
    """Returns the images that have a protein and every column of the design, and a warning about any others."""
    names = short_list(study.columns)
    complete = images.dropna(subset=["protein", *study.columns])
    if not len(complete):
        raise InputError(f"No image with a call has a value in each of protein, {names}.")

    n_dropped = len(images) - len(complete)
    if n_dropped:
        return complete, [f"{n_dropped:,} images lack a protein or one of {names}, and are left out."]
    return complete, []


def compare_images(images: pd.DataFrame, study: StudyColumns) -> Comparison:
    """Tests, protein by protein, whether the patients' mean score of each location differs between the conditions."""
    images, warnings = _drop_incomplete(images, study)
    levels = study.levels(images)

    measured = []
    refused = {}
    confounded_by_stain = []
    for protein, protein_images in images.groupby("protein"):
        patients = _patient_means(protein_images, study)
        try:
            patients, design = _design_for(patients, study, levels)
        except InputError as error:
            refused[protein] = error
            continue
        scores = patients.filter(regex=f"^{SCORE_PREFIX}")
        scores = scores.rename(columns=lambda name: name.removeprefix(SCORE_PREFIX))
        measured.append(Measurements(patients, design, scores, scores, str(protein)))
        if set(scores).isdisjoint(NUCLEI | GRADES) and _stain_separates(patients, study.by, design.levels):
            confounded_by_stain.append(protein)

    if refused:
        first_protein, first_error = next(iter(refused.items()))
        example = f"{first_protein}: {first_error}"
        if not measured:
            raise InputError(f"No protein can be compared. {example}")
        warnings.append(f"{len(refused):,} proteins cannot be compared ({short_list(refused)}). {example}")
    if confounded_by_stain:
        cause = f"The strength of the stain alone separates the conditions for {short_list(confounded_by_stain)}."
        warnings.append(f"{cause} Their scores may have moved with it, and not with the protein's location.")

    effects = effects_of(study, measured, "moderated linear model of patients' mean scores")
    return Comparison(effects, samples_of(study, measured), warnings)


def compare(predictions: Predictions[ImageManifest], study: StudyColumns, spec: Compare) -> Comparison:
    """Compares the conditions in a dataset's published predictions."""
    images = pd.concat(_called_images(predictions, study, spec), ignore_index=True)
    measure = spec.measure or LOCATIONS
    if images.empty and measure != LOCATIONS:
        raise InputError(
            f"No image of {predictions.dataset} has a value of {measure}. Annotate it again, with its nuclei."
        )
    if images["protein"].isna().all():  # an array, or a folder, of one stain
        images["protein"] = predictions.dataset.name
    return compare_images(images, study)
