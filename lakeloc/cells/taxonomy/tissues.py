"""The names of tissues, and which tissue a piece of text means.

The table of usual names is model-labelled. `scripts/make_uberon_table.py` derives that of UBERON's terms from it.
"""

import csv
import gzip
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.resources import files

from lakeloc.errors import InputError, short_list

UBERON_ID = re.compile(r"UBERON[:_](\d{7})", re.IGNORECASE)
NOT_THE_TISSUE = re.compile(r"\b(non|not|no|without) \w+|\w+ (depleted|free|draining)\b")
QUALIFIERS = {"adult", "fetal", "neonatal", "human", "mouse", "left", "right", "normal", "healthy", "the"}
ONLY_ALONE = {("muscle",), ("muscle", "tissue")}  # beside another word, it may be the heart's or the gut's

Words = tuple[str, ...]


def split_list(text: str | None) -> list[str]:
    """Splits a table's cell that holds several names, with semicolons or commas between them."""
    names = (name.strip() for name in re.split(r"[;,]", text or ""))
    return [name for name in names if name]


def _words(text: str) -> Words:
    """Returns the words that can tell a tissue, in the singular and in lower case: `AdultLungs1` has only `lung`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    plain = " ".join(re.findall(r"[^\W\d_]+", spaced.casefold()))
    return tuple(word.removesuffix("s") for word in NOT_THE_TISSUE.sub("", plain).split() if word not in QUALIFIERS)


@cache
def _shipped_names() -> dict[str, str]:
    """Maps each usual name of a tissue to the name that lakeloc uses for it."""
    lines = (files(__package__) / "tissues.csv").read_text("utf-8").splitlines()
    tissues = {}
    for row in csv.DictReader(lines):
        for name in [row["tissue"], *split_list(row["other_names"])]:
            tissues[name] = row["tissue"]
    return tissues


@cache
def _uberon_terms() -> tuple[dict[str, str], dict[Words, str]]:
    """Returns the tissue of each of UBERON's terms that lies in one: by its id, and by the words of its name."""
    lines = gzip.decompress((files(__package__) / "uberon.tsv.gz").read_bytes()).decode().splitlines()
    rows = [line.split("\t") for line in lines]
    return {term_id: tissue for term_id, _, tissue in rows}, {_words(name): tissue for _, name, tissue in rows}


def standard_name(name: str) -> str:
    """Returns lakeloc's name for a tissue that has exactly this name, or else the name itself in lower case."""
    by_words = {_words(usual): tissue for usual, tissue in _shipped_names().items()}
    return by_words.get(_words(name), name.casefold())


class TissueNames:
    """Recognises the shipped tissues with their parts, and the tissues that a user's table adds."""

    def __init__(self, added: Iterable[str] = ()) -> None:
        self.names = _shipped_names() | {name: name for name in added}
        self._by_words = {_words(name): tissue for name, tissue in self.names.items()}

    def named_in(self, text: str) -> set[str]:
        """Returns every tissue that a text names. A name within a longer one, as in `bone marrow`, does not count."""
        words = _words(text)
        if words and words in self._by_words:
            return {self._by_words[words]}

        by_id, by_words = _uberon_terms()
        tissues = {by_id.get(f"UBERON:{number}") for number in UBERON_ID.findall(text)}
        covered = 0
        for start in range(len(words)):
            for stop in range(len(words), max(start, covered), -1):
                name = words[start:stop]
                tissue = self._by_words.get(name) or by_words.get(name)
                if tissue and name not in ONLY_ALONE:
                    tissues.add(tissue)
                    covered = stop
                    break
        return {tissue for tissue in tissues if tissue}

    def find(self, text: str | None) -> str | None:
        """Returns the one tissue that a text names, or None if it names none or several."""
        tissues = self.named_in(text or "")
        return tissues.pop() if len(tissues) == 1 else None

    def require(self, text: str) -> str:
        """Returns the one tissue that a user typed, or raises an error that names the nearest known ones."""
        tissues = sorted(self.named_in(text))
        if len(tissues) > 1:
            cause = f"{text!r} is not one tissue, since it names {short_list(tissues)}."
            raise InputError(f"{cause} Give one. For several, give the samples a column called tissue.")
        if tissues:
            return tissues[0]
        close = get_close_matches(text.casefold(), self.names, 1, cutoff=0.75)
        if close:
            raise InputError(f"unknown tissue {text!r}. Did you mean {close[0]}?")
        known = short_list(sorted(set(self.names.values())), 60)
        raise InputError(f"unknown tissue {text!r}. Name its organ: {known}. Or add it to a --tissue-table.")
