"""Cell labels as text: the column that holds them, and their spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from unicodedata import normalize

from lakeloc.cells.store.vocabulary import spelling_key
from lakeloc.errors import short_list
from lakeloc.lake.records.datasets import column_key, match_column
from lakeloc.tabular.sheets import MISSING, collapse_whitespace

LABEL_COLUMNS = ("cell_type", "cell_types", "annotation", "cell_ontology_class", "label", "labels", "bulk_labels")
R_MISSING = -(2**31)
"""The integer that R writes for NA."""
UNLABELLED = {text.casefold() for text in MISSING} | {"unknown", str(R_MISSING)}
INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\ufeff]")


def find_label_column(columns: Iterable[str]) -> str | None:
    """Returns the column that has the most usual name for labels, if any has such a name."""
    columns = list(columns)
    for wanted in LABEL_COLUMNS:
        if column := match_column(wanted, columns):
            return column
    return None


def find_ontology_column(label_column: str, columns: Iterable[str]) -> str | None:
    """Returns the column that holds the Cell Ontology ids of a column of labels, if there is one."""
    if column_key(label_column) == "cellontologyclass":
        return match_column("cell_ontology_id", columns)
    return match_column(f"{label_column}_ontology_term_id", columns)


def clean_label(text: str | None) -> str | None:
    """Returns a label in one Unicode form, without stray spaces and invisible characters, or None if it is no label."""
    if text is None or collapse_whitespace(text).casefold() in UNLABELLED:
        return None
    visible = INVISIBLE_CHARACTERS.sub("", text)
    return collapse_whitespace(normalize("NFC", visible)) or None


def warn_of_similar_labels(label_counts: Mapping[str, int]) -> list[str]:
    """Returns a warning about labels that are probably one, if there are any.

    They are stored as they are. Training makes them one type, unless they are abbreviations that name no term.
    """
    groups = defaultdict(list)
    for label, n_cells in label_counts.items():
        groups[spelling_key(label)].append(f"{label!r} ({n_cells:,} cells)")

    similar = [" and ".join(group) for group in groups.values() if len(group) > 1]
    if not similar:
        return []
    return [f"These labels differ only in spelling: {short_list(similar)}. `lakeloc terms` shows their types."]
