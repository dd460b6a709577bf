"""The Cell Ontology, offline: its terms, their ancestors, and which term a label means."""

import csv
import gzip
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from unicodedata import normalize

UNINFORMATIVE = {
    "CL:0000000", "CL:0000255", "CL:0002242", "CL:0000226", "CL:0000219", "CL:0000225", "CL:0011026", "CL:0011115",
    "CL:0000325", "CL:0000151", "CL:0000154", "CL:0000457", "CL:0000458", "CL:0002274", "CL:0000211", "CL:0000393",
    "CL:0000183", "CL:0000215",
}  # fmt: skip
"""Cell, and classes such as motile, secretory or progenitor cell, which join types of unrelated lineages."""
ANY_CELL = {"CL:0000000", "CL:0000003", "CL:0000255", "CL:0000548"}
"""Cell, native cell, eukaryotic cell and animal cell, which CELLxGENE gives to cells that have no label."""
SHORTEST_SYNONYM = 5  # the ontology's abbreviations, such as MC, mean other things to other people
ISLET_TERMS = {"CL:0000171", "CL:0000169", "CL:0000173"}
MOST_LABELS_OF_A_TISSUE = 40


@dataclass(frozen=True)
class Term:
    """One term of the ontology, with its parents' ids."""

    name: str
    parents: list[str]
    synonyms: list[str]


@cache
def terms() -> dict[str, Term]:
    """Returns every term by its id."""
    text = gzip.decompress((files(__package__) / "ontology.tsv.gz").read_bytes()).decode()
    rows = (line.split("\t") for line in text.split("\n"))
    return {term_id: Term(name, parents.split("|"), synonyms.split("|")) for term_id, name, parents, synonyms in rows}


@cache
def ancestry(term_id: str) -> frozenset[str]:
    """Returns the term and all its ancestors. A term may have several parents."""
    parents = terms()[term_id].parents if term_id in terms() else []
    return frozenset([term_id]).union(*(ancestry(parent) for parent in parents if parent in terms()))


def name_of(term_id: str) -> str:
    """Returns a term's name, or the id itself if the ontology lacks it."""
    return terms()[term_id].name if term_id in terms() else term_id


def finest_first(ids: Iterable[str]) -> list[str]:
    """Sorts terms by their number of ancestors, most first."""
    return sorted(ids, key=lambda term_id: (-len(ancestry(term_id)), term_id))


def lineage(term_id: str) -> list[str]:
    """Returns the term and its informative ancestors, finest first."""
    return finest_first(ancestry(term_id) - UNINFORMATIVE)


def label_key(label: str) -> str:
    """Returns the form in which labels are compared, which is one for `CD4+ T cells` and `CD4-positive T cell`."""
    text = re.sub(r"-(?=\s|$)", " negative ", normalize("NFKC", label).casefold().replace("+", " positive "))
    words = (re.sub(r"(?<=\w\w[^su])s$", "", word) for word in re.findall(r"[^\W_]+", text))
    return " ".join(word for word in words if word != "cell")


@cache
def _ids_by_name() -> dict[str, str]:
    return {term.name: term_id for term_id, term in terms().items()}


@cache
def _ids_by_key() -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """Returns the terms' ids by the keys of their names, and by those of their synonyms."""
    names = defaultdict(set)
    synonyms = defaultdict(set)
    for term_id, term in terms().items():
        names[label_key(term.name)].add(term_id)
        for key in map(label_key, term.synonyms):
            if len(key) >= SHORTEST_SYNONYM:
                synonyms[key].add(term_id)
    return names, synonyms


@cache
def _usual_labels() -> dict[tuple[str, str], str]:
    """Returns the ids of common spellings, by their key and the tissue in which they hold. It is model-labelled."""
    rows = csv.DictReader((files(__package__) / "usual_labels.csv").read_text("utf-8").splitlines())
    return {(label_key(row["label"]), row["only in"]): row["term_id"] for row in rows}


def match(label: str, tissue: str = "") -> tuple[str | None, str]:
    """Returns the id of the term that a label means, if exactly one fits; and how it was found."""
    as_id = label.strip().upper().replace("_", ":")
    if as_id in terms():
        return as_id, "id"
    exact = _ids_by_name().get(label)
    if exact:
        return (None, "") if exact in UNINFORMATIVE else (exact, "name")

    key = label_key(label)
    usual = _usual_labels().get((key, tissue)) or _usual_labels().get((key, ""))
    if usual:
        return usual, "usual label"
    for how, ids_by_key in zip(("name", "synonym"), _ids_by_key(), strict=True):
        candidates = ids_by_key.get(key)
        if candidates:
            is_clear = len(candidates) == 1 and candidates.isdisjoint(UNINFORMATIVE)
            return (min(candidates), how) if is_clear else (None, "")
    return None, ""


def tissue_of(labels: Iterable[str]) -> str:
    """Returns "pancreas" for the labels of one, or else "". Only there do `ductal` and `stellate` mean its types."""
    distinct = set(labels)
    if len(distinct) > MOST_LABELS_OF_A_TISSUE:
        return ""
    islet_types = ISLET_TERMS & {match(label)[0] for label in distinct}
    return "pancreas" if len(islet_types) >= 2 else ""


def ids_of(labels: Iterable[str], given: Mapping[str, str], beside: Iterable[str] = ()) -> dict[str, str]:
    """Returns the id of each label that has a safe match. An id that came with the data counts first.

    The labels `beside` them only help to tell the tissue.
    """
    labels = list(labels)
    if not labels:
        return {}
    tissue = tissue_of(labels) or tissue_of([*labels, *beside])
    ids = {}
    for label in labels:
        term_id = given.get(label, "")
        if not term_id.startswith("CL:"):
            term_id = match(label, tissue)[0] or term_id
        if term_id:
            ids[label] = term_id
    return ids
