"""The Census's words for lakeloc's tissues, and for the time before birth.

The table of tissues is model-labelled, from UBERON and the list of general tissues in cellxgene-ontology-guide. The
Census files each `tissue` under the first of those that it is part of, so the thymus is an `endocrine gland` there.
"""

import csv
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa

from lakeloc.cells.taxonomy.tissues import split_list
from lakeloc.tabular.conditions import Condition

GENERAL = "tissue_general"
SPECIFIC = "tissue"
TISSUES_OF_A_PREGNANCY = {"placenta", "embryo", "yolk sac", "umbilical cord", "umbilical cord blood"}
PRENATAL_STAGE = re.compile(
    r"Carnegie stage|post-fertilization|LMP month|Theiler stage (?!2[78])"
    r"|(?<!post-)\b(prenatal|fetal|embryo|embryonic|zygote|cleavage|\w+ula|organogenesis|\d cell) (\w+ )?stage"
)
"""The names of the stages before birth: in HsapDv, in MmusDv, and in UBERON for other species."""


@dataclass(frozen=True)
class CensusTissue:
    """The values that make up one tissue. A cell belongs to it by either column."""

    general: frozenset[str] = frozenset()
    specific: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()
    """Values of `tissue` that are another tissue's, wherever the Census files them."""

    def __str__(self) -> str:
        return " or ".join(map(str, self.alternatives))

    @property
    def alternatives(self) -> list[Condition]:
        """The conditions of which a cell must meet one."""
        values_of = {GENERAL: self.general, SPECIFIC: self.specific}
        return [Condition(column, False, tuple(sorted(values))) for column, values in values_of.items() if values]

    def mask(self, table: pa.Table) -> np.ndarray:
        """Returns whether each row is of this tissue."""
        is_named = np.any([condition.mask(table[condition.column]) for condition in self.alternatives], axis=0)
        if not self.others:
            return is_named
        return is_named & Condition(SPECIFIC, True, tuple(self.others)).mask(table[SPECIFIC])

    def among(self, general: set[str], specific: set[str]) -> "CensusTissue":
        """Returns the tissue with only the values that a Census has."""
        return CensusTissue(self.general & general, self.specific & specific, self.others & specific)


@cache
def census_tissues() -> dict[str, CensusTissue]:
    """Returns the Census's values for each of lakeloc's tissues."""
    rows = list(csv.DictReader((files(__package__) / "tissues.csv").read_text("utf-8").splitlines()))
    all_specific = frozenset(value for row in rows for value in split_list(row[SPECIFIC]))
    tissues = {}
    for row in rows:
        specific = frozenset(split_list(row[SPECIFIC]))
        tissues[row["name"]] = CensusTissue(frozenset(split_list(row[GENERAL])), specific, all_specific - specific)
    return tissues
