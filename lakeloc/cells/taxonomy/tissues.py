"""The names of tissues, and which tissue a piece of text means. The table of names is model-labelled."""

import csv
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.resources import files

from lakeloc.errors import InputError, short_list


def split_list(text: str | None) -> list[str]:
    """Splits a table's cell that holds several names, with semicolons or commas between them."""
    names = (name.strip() for name in re.split(r"[;,]", text or ""))
    return [name for name in names if name]


def _words(text: str) -> str:
    """Returns the singular words of a text in lower case, each between spaces: `AdultLungs1` is ` adult lung `."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    words = re.findall(r"[^\W\d_]+", spaced.casefold())
    return f" {' '.join(word.removesuffix('s') for word in words)} "


@cache
def _shipped_names() -> dict[str, str]:
    """Maps each usual name of a tissue to the name that lakeloc uses for it."""
    lines = (files(__package__) / "tissues.csv").read_text("utf-8").splitlines()
    tissues = {}
    for row in csv.DictReader(lines):
        for name in [row["tissue"], *split_list(row["other_names"])]:
            tissues[name] = row["tissue"]
    return tissues


def standard_name(name: str) -> str:
    """Returns lakeloc's name for a tissue that has exactly this name, or else the name itself in lower case."""
    by_words = {_words(usual): tissue for usual, tissue in _shipped_names().items()}
    return by_words.get(_words(name), name.casefold())


class TissueNames:
    """Recognises the shipped tissues, and those that a user's table adds."""

    def __init__(self, added: Iterable[str] = ()) -> None:
        self.names = _shipped_names() | {name: name for name in added}
        self._by_words = {_words(name): tissue for name, tissue in self.names.items()}

    def find(self, text: str | None) -> str | None:
        """Returns the tissue that a text names last, such as lung for `Smooth muscle cell_AdultLung1`."""
        words = _words(text or "")
        matches = [
            (words.rfind(name) + len(name), len(name), tissue)
            for name, tissue in self._by_words.items()
            if name.strip() and name in words
        ]
        return max(matches)[2] if matches else None

    def require(self, text: str) -> str:
        """Returns the one tissue that a user typed, or raises an error that names the nearest known ones."""
        tissues = {self.find(piece) for piece in split_list(text)}
        if len(tissues) > 1:
            raise InputError(f"{text!r} is not one tissue. For several, give the samples a column called tissue.")
        tissue = next(iter(tissues), None)
        if tissue:
            return tissue
        close = get_close_matches(text.casefold(), self.names, 1)
        if close:
            raise InputError(f"unknown tissue {text!r}. Did you mean {close[0]}?")
        known = short_list(sorted(set(self.names.values())), 60)
        raise InputError(f"unknown tissue {text!r}. Use one of: {known}. Or add it to a --tissue-table.")
