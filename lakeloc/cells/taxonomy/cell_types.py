"""The table of cell types: each one's broader name, and the tissues in which it occurs. It is model-labelled.

The ontology's own parents do not serve as broader names. It makes a Sertoli cell mesothelial, and a chromaffin cell a
neuron, and a biologist would accept neither as a coarser answer.
"""

import csv
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import pyarrow as pa

from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.tissues import TissueNames, split_list, standard_name
from lakeloc.errors import InputError, short_list

YES = ("yes", "y", "true", "1", "x")
NO = ("no", "n", "false", "0", "")


@dataclass(frozen=True)
class Occurrence:
    """Where a cell type is found."""

    tissues: frozenset[str] = frozenset()
    """Empty for a widespread type."""
    tells_tissue: bool = False
    """Whether finding the type is evidence of those tissues. An organ's variant of a widespread type is none."""

    def includes(self, tissue: str) -> bool:
        return not self.tissues or tissue in self.tissues


@cache
def _shipped_rows() -> list[dict[str, str]]:
    return list(csv.DictReader((files(__package__) / "cell_types.csv").read_text("utf-8").splitlines()))


@cache
def _broader_terms() -> dict[str, str | None]:
    id_of_name = {row["term"]: row["term_id"] for row in _shipped_rows()}
    return {row["term_id"]: id_of_name.get(row["broader"]) for row in _shipped_rows()}


def is_listed(term_id: str) -> bool:
    return term_id in _broader_terms()


def broader_terms(term_id: str | None, others: Collection[str] = ()) -> list[str]:
    """Returns the ids of the broader names of a type, finest first.

    A term that the table lacks goes under the finest of its ancestors in the ontology that the table has, or
    that is one of the `others`.
    """
    table = _broader_terms()
    if not term_id:
        return []
    if term_id in table:
        parent = table[term_id]
    else:
        ancestors = (ancestor for ancestor in ontology.lineage(term_id) if ancestor != term_id)
        parent = next((ancestor for ancestor in ancestors if ancestor in table or ancestor in others), None)
    return [parent, *broader_terms(parent, others)] if parent else []


def terms_above_listed_ones(terms: set[str]) -> set[str]:
    """Returns those of the terms that the table lacks, and that the ontology puts above a listed type of another one.

    A "mature alpha-beta T cell" would else be a sibling of the CD4 and CD8 T cells that it stands for.
    """
    table = _broader_terms()
    listed = {name for term in terms for name in (term, *broader_terms(term)) if name in table}
    ancestors = set[str]().union(*map(ontology.ancestry, listed))
    return (terms & ancestors) - table.keys()


@dataclass(frozen=True)
class TissueTable:
    """Which cell types occur in which tissues."""

    occurrences: Mapping[str, Occurrence]
    """By term id."""

    @classmethod
    def read(cls, url: str | None = None) -> "TissueTable":
        """Returns the shipped table, in which the rows of a user's table replace those of the same terms."""
        shipped = {
            row["term_id"]: Occurrence(frozenset(split_list(row["tissues"])), bool(row["tells_tissue"]))
            for row in _shipped_rows()
        }
        return cls(shipped | _read_edited_rows(url) if url else shipped)

    @cached_property
    def names(self) -> TissueNames:
        return TissueNames(sorted(set().union(*(occurrence.tissues for occurrence in self.occurrences.values()))))

    def occurrence(self, term_id: str | None) -> Occurrence:
        """Returns where a type occurs. A term that the table lacks occurs where its finest listed ancestor does."""
        lineage = [term_id, *ontology.lineage(term_id)] if term_id else []
        return next((self.occurrences[term] for term in lineage if term in self.occurrences), Occurrence())

    def as_table(self) -> pa.Table:
        """Returns the rows that `lakeloc tissues` prints, and `--tissue-table` reads."""
        occurrences = self.occurrences.values()
        columns = {
            "term_id": list(self.occurrences),
            "term": [ontology.name_of(term_id) for term_id in self.occurrences],
            "tissues": ["; ".join(sorted(occurrence.tissues)) for occurrence in occurrences],
            "tells_tissue": ["yes" if occurrence.tells_tissue else "no" for occurrence in occurrences],
        }
        return pa.table(columns)


def _read_edited_rows(url: str) -> dict[str, Occurrence]:
    """Reads a user's table of tissues, and returns where each of its terms occurs."""
    from lakeloc.tabular.sheets import read_sheet

    sheet = read_sheet(url, expect="tissues")
    term_columns = [column for column in (sheet.find_column("term_id"), sheet.find_column("term")) if column]
    tissues_column = sheet.find_column("tissues")
    tells_column = sheet.find_column("tells_tissue")
    if not term_columns or not tissues_column:
        cause = f"{url} needs the columns term and tissues, and has {short_list(sheet.rows.columns)}."
        raise InputError(f"{cause} Start from `lakeloc tissues --to tissues.csv`.")

    occurrences: dict[str, Occurrence] = {}
    for line, row in sheet.rows.fillna("").iterrows():
        place = f"{url}, line {line}"
        term_id = _term_of_row([row[column] for column in term_columns], place)
        tissues = frozenset(standard_name(name) for name in split_list(row[tissues_column]))
        tells_tissue = _is_yes(row[tells_column] if tells_column else "", place)
        occurrence = Occurrence(tissues, tells_tissue and bool(tissues))
        if occurrences.setdefault(term_id, occurrence) != occurrence:
            raise InputError(f"{place}: {ontology.name_of(term_id)} has another row further up. Keep one.")
    return occurrences


def _term_of_row(texts: list[str], place: str) -> str:
    """Returns the id of the one term that a row's id and name both mean."""
    term_ids = set()
    for text in filter(None, texts):
        term_id = ontology.match(text)[0]
        if not term_id:
            raise InputError(f"{place}: {text!r} is no term of the Cell Ontology. Write a term's id or name.")
        term_ids.add(term_id)
    if len(term_ids) != 1:
        raise InputError(f"{place}: term_id and term must name one term. Correct one, or empty it.")
    return term_ids.pop()


def _is_yes(text: str, place: str) -> bool:
    """Reads a yes or a no in a user's table, and refuses anything else."""
    if text.casefold() not in YES + NO:
        raise InputError(f"{place}: tells_tissue is {text!r}. Write yes or no.")
    return text.casefold() in YES
