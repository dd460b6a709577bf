"""A paragraph for a paper's methods. It says only what the lake has recorded."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from lakeloc import __version__
from lakeloc.contracts import short_list
from lakeloc.families import family
from lakeloc.lake.models import StoredModel
from lakeloc.results import tables
from lakeloc.results.comparisons import PublishedComparison, current_comparison
from lakeloc.results.overview import headline, own_scores
from lakeloc.results.predictions import Predictions

LIMMA = (
    "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3:3."
)
PROPELLER = (
    "Phipson B et al. (2022). propeller: testing for differences in cell type proportions in single cell data. "
    "Bioinformatics 38:4720."
)


def _training(model: StoredModel[Any], scores: str) -> Iterator[str]:
    card = model.card
    defaults, own = asdict(type(card.settings)()), asdict(card.settings)
    changed = ", ".join(f"{key}={value}" for key, value in own.items() if defaults[key] not in (None, value))
    yield f"The model, {card.name} (weights SHA-256 {model.weights_sha256[:12]}), has {len(card.labels):,} labels."
    yield f"It was fine-tuned from {card.parent.model}" if card.parent else "It was trained"
    yield f"with lakeloc {card.lakeloc_version} on {card.n_rows['train']:,} labelled rows, with seed {card.seed} and"
    yield f"the default settings apart from {changed}." if changed else "the default settings."
    files = short_list(source.name for source in card.sources) if card.sources else card.dataset
    yield f"Its sources are: {' '.join(card.about.sources) or f'{files}.'}"
    if scores:
        yield f"On the reference it reached {scores}."


def _comparison(found: PublishedComparison, citations: list[str]) -> Iterator[str]:
    job, first = json.loads(found.footer.spec or "{}"), found.effects.slice(0, 1).to_pylist()[0]
    yield f"The values of {first['by']} were compared with {first['reference_level']} by"
    if first["method"].startswith("propeller"):
        yield f"propeller (Phipson et al. 2022) on {job['transform']}-transformed shares,"
        citations.append(PROPELLER)
    else:
        yield "a linear model of the mean scores, within tissues,"
    options = {
        "paired by": job["paired_by"] and [job["paired_by"]],
        "adjusted for": job["covariates"],
        "on the rows with": job["where"],
        "counting the terms": job["level"],
    }
    used = "".join(f", {words} {' and '.join(values)}" for words, values in options.items() if values)
    yield f"with each {job['sample']} as one replicate{used}."
    yield "Variances were moderated (Smyth 2004), and the false discovery rate is Benjamini and Hochberg's."
    citations.append(LIMMA)


def methods_text(predictions: Predictions[Any], model: StoredModel[Any]) -> str:
    dataset, footer, lake = predictions.dataset, predictions.footer, predictions.dataset.lake
    runs = tables.read(lake, "runs", run=footer.run, status="succeeded").sort_by("finished_at")
    version = next(iter(runs["lakeloc_version"].to_pylist()), __version__)
    method, details, citations = family(dataset.manifest.family).methods(predictions, model)
    where = f" with {' and '.join(where)}" if (where := predictions.options().get("where")) else ""
    pieces = [f"{footer.row.n_rows:,} {dataset.manifest.family}{where} were labelled with lakeloc {version},"]
    pieces += [f"using {method}.", *_training(model, own_scores(lake, model)), details]
    pieces.append(f"{footer.row.unknown_fraction:.1%} were left unknown.")
    if dataset.manifest.run != model.card.dataset.run and (scores := headline(predictions.read("metrics"))):
        pieces.append(f"Against the dataset's own labels it reached {scores}.")
    if compared := current_comparison(predictions):
        pieces += _comparison(compared, citations)
    return "\n\n".join([textwrap.fill(" ".join(pieces), 100, break_on_hyphens=False), *citations])
