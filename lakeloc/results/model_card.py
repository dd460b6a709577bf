"""A model's README.md, in the form that the Hugging Face hub shows."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from lakeloc.lake import storage
from lakeloc.lake.models import README, StoredModel
from lakeloc.lake.records import ModelCard

START, END = "<!-- scores -->", "<!-- /scores -->"
HEADINGS = {"sources": "Sources", "not_for": "What it is not for"}


def _plain(text: str) -> str:
    """Users' text must not become Markdown or HTML."""
    return re.sub(r"([\\`*_<>\[\]|#&])", r"\\\1", " ".join(text.split()))


def _lines(card: ModelCard, scores: str) -> Iterator[str]:
    about = card.about
    facts = {"library_name": "lakeloc", "tags": ["biology", "lakeloc", card.family]}
    yield f"---\n{yaml.safe_dump(facts | ({'license': about.licence} if about.licence else {}))}---\n"
    yield f"# {card.name}\n"
    yield f"{_plain(about.summary or f'A lakeloc model of {card.family}, trained on {card.dataset}.')}\n"
    yield "Give this folder, or its `hf://` address, to `lakeloc annotate` as `--model`.\n"
    for key, heading in HEADINGS.items():
        if entries := getattr(about, key):
            yield from (f"## {heading}\n", *(f"- {_plain(entry)}" for entry in entries), "")
    yield f"## Scores\n\n{START}\n{scores or 'It has not been scored on held-out data.'}\n{END}\n"
    if card.sources:
        yield from ("## Files\n", *(f"- {_plain(str(source))}" for source in card.sources), "")
    yield "## Labels\n"
    yield from (f"- {_plain(line)}" for line in card.label_lines())


def readme(card: ModelCard, scores: str = "") -> str:
    return "\n".join(_lines(card, scores)) + "\n"


def scores_in_readme(model: StoredModel[Any]) -> list[str]:
    try:
        text = storage.read(f"{model.folder}/{README}").decode(errors="replace")
    except FileNotFoundError:  # format 1 exported none
        return []
    return text.partition(START)[2].partition(END)[0].strip().splitlines()
