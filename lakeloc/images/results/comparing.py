"""Which proteins move between conditions. The patient is the replicate, and an organ is compared with itself."""

import re
from collections.abc import Iterator

import pandas as pd
import pyarrow.compute as pc
from scipy import stats

from lakeloc.contracts import InputError, short_list
from lakeloc.evaluation.design import Design, Question
from lakeloc.evaluation.effects import SIZE, Comparison, Measured, effects_of, samples_of
from lakeloc.images.store.records import ImageManifest
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Compare

ORGAN, STAIN = "organ", "lakeloc:stain"
ORGANS = {
    "cervical": "cervix", "cervix, uterine": "cervix", "colorectal": "colon", "rectum": "colon",
    "endometrial": "endometrium", "ovarian": "ovary", "pancreatic": "pancreas", "renal": "kidney",
    "thyroid gland": "thyroid", "urothelial": "urinary bladder", "glioma": "cerebral cortex", "melanoma": "skin",
    "lymphoma": "lymph node", "head and neck": "oral mucosa",
}  # fmt: skip
"""Where the Human Protein Atlas's cancers arise, in its own words for tissues. It is model-labelled."""
SEPARATES = 0.9  # the chance that the stronger stain of two patients tells their conditions


def organ_of(tissue: str | None) -> str:
    name = re.sub(r" (cancer|carcinoma|tumou?r|\d)$", "", (tissue or "").casefold())
    return ORGANS.get(name, name)


def _images(predictions: Predictions[ImageManifest], question: Question, spec: Compare) -> Iterator[pd.DataFrame]:
    """A row for each image with a call: its protein, design, stain and scores."""
    for rows in predictions.selected(
        ["protein", "tissue", "meta", "scores", "stained_fraction", "is_unknown"], spec.where
    ):
        rows = rows.filter(pc.invert(rows["is_unknown"]))
        own = {
            name: rows[name] if name in ("protein", "tissue") else pc.map_lookup(rows["meta"], name, "first")
            for name in ["protein", *question.columns]
        }
        frame = pd.DataFrame({name: column.to_pylist() for name, column in own.items()}, dtype=object)
        frame = frame.assign(
            **{
                STAIN: rows["stained_fraction"].to_numpy(),
                f"lakeloc:{ORGAN}": list(map(organ_of, rows["tissue"].to_pylist())),
            }
        )
        yield frame.join(pd.DataFrame(list(map(dict, rows["scores"].to_pylist()))).add_prefix("score:"))


def _stain_separates(patients: pd.DataFrame, by: str, levels: list[str]) -> bool:
    reference, *others = (patients[STAIN][patients[by] == level] for level in levels)
    for other in others:
        found = stats.mannwhitneyu(reference, other)
        chance = found.statistic / len(reference) / len(other)
        if max(chance, 1 - chance) >= SEPARATES and found.pvalue <= 0.1:
            return True
    return False


def compare_images(images: pd.DataFrame, question: Question) -> Comparison:
    organ, warnings = f"lakeloc:{ORGAN}", []
    if not len(whole := images.dropna(subset=["protein", *question.columns])):
        raise InputError(f"No image with a call has a value in each of protein, {short_list(question.columns)}.")
    if n_left := len(images) - len(whole):
        warnings.append(f"{n_left:,} images lack a protein or one of {short_list(question.columns)}, and are left out.")
    levels, measured, refused, stained = question.levels(whole), [], {}, []
    keys = list(dict.fromkeys([*question.columns, organ]))
    strata = None if question.by == "tissue" else ORGAN
    for protein, own in whole.groupby("protein"):
        groups = own.groupby(keys)
        patients = groups[[STAIN, *(name for name in own if name.startswith("score:"))]].mean()
        patients = patients.assign(**{SIZE: groups.size()}).reset_index()
        try:
            question.check_samples(patients)
            if strata:  # an organ that is in one condition alone has nothing to be compared with
                patients = patients[patients.groupby(organ)[question.by].transform("nunique") > 1]
                if not len(patients := patients.reset_index(drop=True).assign(**{ORGAN: patients[organ].to_numpy()})):
                    raise InputError(f"no tissue has images of several values of {question.by}.")
            present = [level for n, level in enumerate(levels) if not n or level in set(patients[question.by])]
            design = Design.of(question, patients, present if len(present) > 1 else levels, strata)
        except InputError as error:
            refused[protein] = error
            continue
        scores = patients.filter(regex="^score:").rename(columns=lambda name: name.removeprefix("score:"))
        measured.append(Measured(patients, design, scores, scores, str(protein)))
        stained += [protein] if _stain_separates(patients, question.by, design.levels) else []
    if refused:
        first = f"{next(iter(refused))}: {next(iter(refused.values()))}"
        if not measured:
            raise InputError(f"No protein can be compared. {first}")
        warnings.append(f"{len(refused):,} proteins cannot be compared ({short_list(refused)}). {first}")
    if stained:
        cause = f"The strength of the stain alone separates the conditions for {short_list(stained)}."
        warnings.append(f"{cause} Their scores may have moved with it, and not with the protein's location.")
    effects = effects_of(question, measured, "moderated linear model of patients' mean scores")
    return Comparison(effects, samples_of(question, measured), warnings)


def compare(predictions: Predictions[ImageManifest], question: Question, spec: Compare) -> Comparison:
    if spec.level or spec.count != "cell_type" or spec.transform != "logit":
        raise InputError(f"--level, --count and --transform are for cells, and {predictions.dataset} holds images.")
    return compare_images(pd.concat(_images(predictions, question, spec), ignore_index=True), question)
