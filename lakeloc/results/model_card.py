"""A model's README.md, in the form that the Hugging Face hub shows."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from lakeloc import storage
from lakeloc.lake.models.stored import README, StoredModel
from lakeloc.lake.records.cards import ModelCard

SCORES_START = "<!-- scores -->"
SCORES_END = "<!-- /scores -->"


def _escape(text: str) -> str:
    """Puts a user's text on one line, and keeps it from being read as Markdown or HTML."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_<>\[\]|#&])", r"\\\1", one_line)


def _front_matter(card: ModelCard) -> str:
    """Returns the YAML block from which the hub takes a model's tags and licence."""
    metadata = {"library_name": "lakeloc", "tags": ["biology", "lakeloc", card.family]}
    if card.about.licence:
        metadata["license"] = card.about.licence
    return f"---\n{yaml.safe_dump(metadata)}---\n"


def _list_section(heading: str, entries: Iterable[str]) -> list[str]:
    """Returns the lines of a heading with a bulleted list under it."""
    bullets = [f"- {_escape(entry)}" for entry in entries]
    return [f"## {heading}\n", *bullets]


def _readme_lines(card: ModelCard, scores: str) -> Iterator[str]:
    about = card.about
    summary = about.summary or f"A lakeloc model of {card.family}, trained on {card.dataset}."
    yield _front_matter(card)
    yield f"# {card.name}\n"
    yield f"{_escape(summary)}\n"
    yield "Give this folder, or its `hf://` address, to `lakeloc annotate` as `--model`.\n"

    if about.sources:
        yield from _list_section("Sources", about.sources)
        yield ""
    if about.not_for:
        yield from _list_section("What it is not for", about.not_for)
        yield ""

    if card.caveats():
        yield from _list_section("Caveats", card.caveats())
        yield ""

    scores = scores or "It has not been scored on held-out data."
    yield f"## Scores\n\n{SCORES_START}\n{scores}\n{SCORES_END}\n"

    if card.sources:
        yield from _list_section("Files", map(str, card.sources))
        yield ""
    yield from _list_section("Labels", card.label_lines())


def readme(card: ModelCard, scores: str = "") -> str:
    """Returns the text of a model's README.md."""
    return "\n".join(_readme_lines(card, scores)) + "\n"


def scores_in_readme(model: StoredModel[Any]) -> list[str]:
    """Reads back the lines of scores from an exported model's README.md."""
    if model.converted:
        return []
    try:
        text = storage.read(f"{model.folder}/{README}").decode(errors="replace")
    except FileNotFoundError:  # format 1 exported none
        return []
    _, _, after_start = text.partition(SCORES_START)
    scores, _, _ = after_start.partition(SCORES_END)
    return scores.strip().splitlines()
