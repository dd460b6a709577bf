"""From a reference's labels to a model's types: by the ontology, and by a table of terms that the user can edit."""

from collections import Counter
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy import ontology
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.plan import Vocabulary
from lakeloc.lake.records.datasets import Dataset
from lakeloc.tabular.sheets import read_sheet

LEFT_OUT = "none"
EVERY_OTHER = "*"
LONGEST_ABBREVIATION = 4  # in which case can matter: `pDC` and `PDC`
PLAIN_PUNCTUATION = str.maketrans("_‐‑–−", " ----")


def spelling_key(label: str) -> str:
    """Returns what the spellings of one label have in common."""
    return normalize("NFKC", label).casefold().translate(PLAIN_PUNCTUATION).rstrip(". ")


def terms_table(dataset: Dataset[Any]) -> pa.Table:
    """Returns each label of a dataset with its term: what `lakeloc terms` prints, and `--terms` reads."""
    manifest = dataset.manifest
    if not isinstance(manifest, CellManifest) or not manifest.labels:
        raise InputError(f"{dataset} has no labelled cells. Ingest cells with --label-column or --labels.")
    tissue = ontology.tissue_of(manifest.labels)
    rows = []
    for label, n_cells in manifest.labels.items():
        term_id: str | None = manifest.ontology_ids.get(label)
        matched_by = "the file's id"
        if term_id not in ontology.terms():
            term_id, matched_by = ontology.match(label, tissue)
        term = ontology.name_of(term_id) if term_id else None
        rows.append(
            {"label": label, "term_id": term_id, "term": term, "matched_by": matched_by or None, "cells": n_cells}
        )
    return pa.Table.from_pylist(rows)


def read_terms(url: str) -> dict[str, str | None]:
    """Reads a table of terms. Returns each label's id, LEFT_OUT, or None for a label that keeps its name."""
    sheet = read_sheet(url, expect="label")
    columns = [name for name in map(sheet.find_column, ("term_id", "term")) if name]
    if not columns:
        raise InputError(f"{url} has no column term_id or term, only {short_list(sheet.rows.columns)}. Add one.")

    term_of_label: dict[str, str | None] = {}
    for line, written in sheet.required_column("label").items():
        place = f"{url}, line {line}"
        given = {_parse_term(text, place) for text in sheet.rows.loc[line, columns].dropna()}
        if len(given) > 1 and LEFT_OUT not in given:
            raise InputError(f"{place}: term_id and term name two terms. Correct one, or empty it.")
        term_id = LEFT_OUT if LEFT_OUT in given else next(iter(given), None)

        is_escaped_formula = written[1:2] in "=+-@"  # as `lakeloc terms` writes one
        label = normalize("NFC", written.removeprefix("'") if is_escaped_formula else written)
        if term_of_label.setdefault(label, term_id) != term_id:
            raise InputError(f"{place}: {label!r} has another term further up. Keep one row.")
    return term_of_label


def _parse_term(text: str, place: str) -> str:
    """Returns the id of the term in a user's table, or the mark of a label that is left out."""
    if text.casefold() == LEFT_OUT:
        return LEFT_OUT
    term_id, _ = ontology.match(text)
    if not term_id:
        remedy = f"Write a term's id or name, {LEFT_OUT} to leave the label out, or nothing to keep its name."
        raise InputError(f"{place}: {text!r} is no term of the Cell Ontology. {remedy}")
    return term_id


def _terms_of_labels(manifest: CellManifest, terms_url: str | None, parent: CellCard | None) -> dict[str, str | None]:
    """Returns each label's id, LEFT_OUT or None: from the user's table, the parent model, or the ontology."""
    labels = list(manifest.labels)
    parent_ids = parent.label_ids if parent else {}
    ids = ontology.ids_of(labels, manifest.ontology_ids, beside=parent_ids)
    if parent:
        ids |= {label: parent_ids[name] for label, name in parent.spellings.items() if name in parent_ids}

    table = read_terms(terms_url) if terms_url else {}
    label_of_spelling = {" ".join(label.split()): label for label in labels}  # a table loses doubled spaces
    in_table = {label_of_spelling[text]: term_id for text, term_id in table.items() if text in label_of_spelling}
    if table and not in_table and EVERY_OTHER not in table:
        raise InputError(f"{terms_url} names none of the labels ({short_list(labels)}). Is it the right table?")
    return {label: in_table.get(label, ids.get(label) or table.get(EVERY_OTHER)) for label in labels}


def build_vocabulary(
    manifest: CellManifest, terms_url: str | None, parent: CellCard | None, nested: bool = False
) -> Vocabulary:
    """Returns the type that each label becomes. A parent's types keep their names, and take labels of the same term."""
    term_of_label = _terms_of_labels(manifest, terms_url, parent)
    nested = bool(nested or terms_url or manifest.made_of or manifest.census or (parent and parent.nested))
    parent_ids = parent.label_ids if parent else {}
    n_types_of_term = Counter(parent_ids.values())  # the parent may tell apart what one term joins
    name_of_term = {term_id: name for name, term_id in parent_ids.items() if n_types_of_term[term_id] == 1}

    parent_types = parent.labels if parent else []
    name_of_spelling = {(spelling_key(name), parent_ids.get(name)): name for name in parent_types}

    names: dict[str, str | None] = {}
    ids = {}
    for label, term_id in term_of_label.items():  # the commonest spelling comes first
        if term_id == LEFT_OUT:
            names[label] = None
            continue
        if not term_id or (label in parent_ids and not terms_url):
            name = label
        elif nested:
            name = name_of_term.setdefault(term_id, ontology.name_of(term_id) if terms_url else label)
        else:
            name = name_of_term.get(term_id, label)
        if name not in parent_types and (term_id or len(label) > LONGEST_ABBREVIATION):
            name = name_of_spelling.setdefault((spelling_key(name), term_id), name)
        names[label] = name
        if term_id:
            ids[name] = term_id
    return Vocabulary(names, ids, nested)
