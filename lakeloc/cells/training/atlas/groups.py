"""An atlas's rows in groups, each of one type in one tissue of one study; and the types that the studies attest."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lakeloc.cells.annotating.tissue import TISSUE_COLUMN, occurrences_of
from lakeloc.cells.model.atlas_objective import FOLDS
from lakeloc.cells.store.records import STUDY, CellManifest
from lakeloc.cells.taxonomy import cell_types, ontology
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.errors import InputError
from lakeloc.evaluation.plan import SplitPlan
from lakeloc.evaluation.splits import TRAIN
from lakeloc.lake.records.datasets import Dataset, match_column
from lakeloc.tabular.text import factorize

FEWEST_STUDIES_OF_A_TYPE = 2
TYPE_BEFORE_A_SAMPLE = re.compile(r"^.*_(?=(Adult|Fetal|Neonatal)[A-Z])")  # as in `Gastric cell_AdultDuodenum1`
MOST_GROUPS = np.iinfo(np.int16).max


@dataclass(frozen=True)
class Groups:
    """The groups of the training rows."""

    tree: TypeTree
    type_of_label: dict[str, str]
    """The type that each of the plan's labels became."""
    of_row: np.ndarray
    """Each row's group, or -1 if it is not trained on."""
    types: np.ndarray
    studies: np.ndarray
    tissues: list[str | None]

    @classmethod
    def of(cls, dataset: Dataset[CellManifest], plan: SplitPlan) -> "Groups":
        """Groups a dataset's training rows by study, type and tissue."""
        rows = plan.rows(TRAIN)
        studies = _column_codes(dataset, STUDY)[0][rows]
        if len(np.unique(studies)) < FOLDS:
            cause = f"An atlas needs {FOLDS} studies or more, and {dataset} has {len(np.unique(studies))}."
            raise InputError(f"{cause} Give several references or a column called study, or use another preset.")

        labels = plan.labels[rows]
        studies_of_label = {plan.names[label]: set(studies[labels == label]) for label in np.unique(labels)}
        tree, type_of_label = _attested_types(studies_of_label, dict(plan.vocabulary.ids))
        position_of_type = {name: position for position, name in enumerate(tree.types)}
        types = np.array([position_of_type.get(type_of_label.get(name, ""), -1) for name in plan.names])[labels]
        rows, studies, types = (array[types >= 0] for array in (rows, studies, types))

        stated, texts = _column_codes(dataset, TISSUE_COLUMN)
        names = TissueTable.read().names
        tissue_of_text = [*(names.find(TYPE_BEFORE_A_SAMPLE.sub("", text)) or "" for text in texts), ""]
        tissue_names, tissues = np.unique(tissue_of_text, return_inverse=True)

        keys, groups = np.unique(np.stack([studies, types, tissues[stated[rows]]]), axis=1, return_inverse=True)
        if keys.shape[1] > MOST_GROUPS:
            raise InputError(f"{dataset} has over {MOST_GROUPS:,} pairs of a study and a type. Choose some by --where.")
        group_of_row = np.full(dataset.manifest.n_rows, -1, np.int16)
        group_of_row[rows] = groups.ravel()
        group_studies = np.unique(keys[0], return_inverse=True)[1]
        group_tissues = [str(tissue_names[code]) or None for code in keys[2]]
        return cls(tree, type_of_label, group_of_row, keys[1], group_studies, group_tissues)

    def allowed_types(self) -> np.ndarray:
        """Groups × types: a group's own type, and those under it that occur in its tissue.

        The epithelial cells of a bladder may thus be urothelial, and are no pancreatic duct. A finer type that the
        study names in the same tissue is left out too: beside lymphatic ones, "endothelial" means all the others.
        """
        occurrences = occurrences_of(self.tree, TissueTable.read())
        covers = self.tree.covers
        allowed = covers[self.types]
        tissues = np.array(self.tissues)
        for group, tissue in enumerate(self.tissues):
            named = self.types[(self.studies == self.studies[group]) & (tissues == tissue)]
            named_finer = named[allowed[group, named] & (named != self.types[group])]
            allowed[group] &= ~covers[named_finer].any(0)
            if tissue:
                allowed[group] &= [occurrence.includes(tissue) for occurrence in occurrences]
        allowed[np.arange(len(self.types)), self.types] = True
        return allowed

    def folds(self) -> np.ndarray:
        """Returns each group's fold. The studies are dealt out so that each type lies in several folds if it can."""
        n_types = len(self.tree.types)
        has_type = np.zeros((self.studies.max() + 1, n_types))
        has_type[self.studies, self.types] = 1
        rarity = 1 / np.maximum(has_type.sum(0), 1)
        in_fold = np.zeros((FOLDS, n_types))
        fold_of_study = np.zeros(len(has_type), np.int64)
        for study in np.argsort(-has_type.sum(1), kind="stable"):
            overlap = in_fold @ (has_type[study] * rarity**2)
            fold = np.lexsort((in_fold.sum(1), overlap))[0]
            fold_of_study[study] = fold
            in_fold[fold] += has_type[study]
        return fold_of_study[self.studies]


def _column_codes(dataset: Dataset[CellManifest], name: str) -> tuple[np.ndarray, list[str]]:
    """Returns each row's position among a column's values, or -1 if it has none; and those values."""
    column = match_column(name, dataset.manifest.columns)
    if not column:
        return np.full(dataset.manifest.n_rows, -1), []
    return factorize(dataset.categories([column])[column])


def _attested_types(studies_of_label: dict[str, set[int]], ids: dict[str, str]) -> tuple[TypeTree, dict[str, str]]:
    """Returns the tree of the types that enough studies have, and the type that each label becomes.

    A type that one study alone attests mostly carries that study's batch, so its cells go to a broader type. So do
    those of a term that has no place in the tree, and they are left out if it has no broader type.
    """
    name_of_term = {term: label for label, term in ids.items()}
    paths = {}
    terms = {ids[label] for label in studies_of_label if label in ids}
    skipped = cell_types.terms_above_listed_ones(terms)
    for label in studies_of_label:
        broader = cell_types.broader_terms(ids.get(label), terms - skipped)
        names = [name_of_term.setdefault(term, ontology.name_of(term)) for term in broader]
        path = names if ids.get(label) in skipped else [label, *names]
        if path:
            paths[label] = path

    studies_of_type: dict[str, set[int]] = defaultdict(set)
    for label, path in paths.items():
        for name in path:
            studies_of_type[name] |= studies_of_label[label]

    type_of_label = {}
    types = set()
    for label, path in paths.items():
        attested = [name for name in path if len(studies_of_type[name]) >= FEWEST_STUDIES_OF_A_TYPE] or path[-1:]
        type_of_label[label] = attested[0]
        types.update(attested)

    all_ids = {name: term for term, name in name_of_term.items()} | ids
    type_ids = {name: all_ids[name] for name in sorted(types) if name in all_ids}
    return TypeTree.of_atlas(sorted(types), type_ids), type_of_label
