"""A paragraph for a paper's methods. It says only what the lake has recorded."""

import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lakeloc.errors import short_list
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.schemas import GENE_COMPARISONS
from lakeloc.lake.root import Lake
from lakeloc.results import tables
from lakeloc.results.comparisons import PublishedComparison, current_comparison
from lakeloc.results.overview import training_scores
from lakeloc.results.predictions import REFINED_BY, Predictions
from lakeloc.results.summaries import Answers, headline, main_scores
from lakeloc.storage import basename
from lakeloc.version import __version__

LIMMA = (
    "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3:3."
)
MODERATION = "Variances were moderated (Smyth 2004), and the false discovery rate is Benjamini and Hochberg's."
EDGER = (
    "Chen Y et al. (2025). edgeR v4: powerful differential analysis of sequencing data with expanded functionality and "
    "improved support for small counts and larger datasets. Nucleic Acids Research 53:gkaf018.",
    "Pachter L (2026). Differential analysis of genomics count data with edge*. bioRxiv 2026.02.16.706223.",
)


@dataclass(frozen=True)
class MethodsText:
    """A family's part of the paragraph."""

    method: str
    """The model's name with its citation, which follows "using"."""
    sentences: Sequence[str]
    """How the model was used."""
    citations: Sequence[str]
    describe_test: Callable[[dict[str, Any]], str]
    """Names the test that a comparison with these keys has made."""
    test_citations: Sequence[str] = ()


def _changed_settings(settings: Any) -> str:
    """Lists the settings that differ from their defaults, as `key=value`, unless the default is None."""
    defaults = asdict(type(settings)())
    changed = [f"{key}={value}" for key, value in asdict(settings).items() if defaults[key] not in (None, value)]
    return ", ".join(changed)


def _training_phrases(model: StoredModel[Any], scores: str) -> Iterator[str]:
    """Yields the text on what the model is, how it was trained, and how it scored on its reference."""
    card = model.card
    changed = _changed_settings(card.settings)
    yield f"The model, {card.name} (weights SHA-256 {model.weights_sha256[:12]}), has {len(card.labels):,} labels."
    if card.other_tool:
        yield f"It was trained with {card.other_tool}, and read from {card.sources[0].name}."
        return
    yield f"It was fine-tuned from {card.parent.model}" if card.parent else "It was trained"
    yield f"with lakeloc {card.lakeloc_version} on {card.n_rows['train']:,} labelled rows, with seed {card.seed} and"
    yield f"the default settings apart from {changed}." if changed else "the default settings."

    if card.about.sources:
        yield f"Its card (`lakeloc show {card.name}`) credits the studies that it learned from."
    else:
        files = short_list(source.name for source in card.sources) if card.sources else card.dataset
        yield f"Its sources are: {files}."
    if scores:
        yield f"On the reference it reached {scores}."


def _independent_scores(predictions: Predictions[Any]) -> str:
    """Returns the sentence on the scores against a dataset's own labels, if they are of rows that were not learned."""
    metrics = predictions.read("metrics")
    main = main_scores(metrics)
    scores = headline(metrics)
    if not scores or main[0]["split"] not in ("all", "test"):
        return ""
    return f"Against the dataset's own labels it reached {scores}."


def _comparison_phrases(comparison: PublishedComparison, family_text: MethodsText) -> Iterator[str]:
    """Yields the sentences on how the conditions were compared."""
    job = json.loads(comparison.footer.spec or "{}")
    first_row = comparison.effects.slice(0, 1).to_pylist()[0]
    options = {
        "paired by": [job["paired_by"]] if job["paired_by"] else [],
        "adjusted for": job["covariates"],
        "on the rows with": job["where"],
    }
    options_used = "".join(f", {phrase} {' and '.join(values)}" for phrase, values in options.items() if values)
    compared = f"The values of {first_row['by']} were compared with {first_row['reference_level']}"
    yield f"{compared} by {family_text.describe_test(job)}, with each {job['sample']} as one replicate{options_used}."
    yield from comparison.footer.notes.values()


def _version_that_ran(lake: Lake, run: str) -> str:
    """Returns the release of lakeloc that first finished the run, or this one if the runs table does not say."""
    attempts = tables.read(lake, "runs", run=run, status="succeeded").sort_by("finished_at")
    versions = attempts["lakeloc_version"].to_pylist()
    return versions[0] if versions else __version__


def methods_paragraph(predictions: Predictions[Any], model: StoredModel[Any], family_text: MethodsText) -> str:
    """Returns the methods paragraph on an annotation and any comparison of it, followed by its citations."""
    manifest = predictions.dataset.manifest
    lake = predictions.dataset.lake
    footer = predictions.footer
    version = footer.lakeloc_version or _version_that_ran(lake, footer.run)

    conditions = predictions.options().get("where")
    selection = f" with {' and '.join(conditions)}" if conditions else ""
    answers = Answers.of(predictions)
    phrases = [
        f"{answers.total}{selection} were labelled with lakeloc {version},",
        f"using {family_text.method}.",
        *_training_phrases(model, training_scores(lake, model)),
        f"{answers.unknown_fraction:.1%} of the {answers.noun} were left unknown.",
        *family_text.sentences,
    ]
    for step in predictions.options().get(REFINED_BY, []):
        which = f"Those with {' and '.join(step['where'])}" if step["where"] else "They"
        phrases.append(f"{which} were then labelled with the model {basename(step['model'])},")
        phrases.append("whose call was taken unless it was unknown or broader.")
    if manifest.run != model.card.dataset.run:
        phrases.append(_independent_scores(predictions))

    citations = list(family_text.citations)
    comparison = current_comparison(predictions)
    if comparison:
        phrases += _comparison_phrases(comparison, family_text)
        phrases.append(MODERATION)
        citations += [*family_text.test_citations, LIMMA]
    if of_genes := current_comparison(predictions, GENE_COMPARISONS):
        phrases += [phrase for phrase in _comparison_phrases(of_genes, family_text) if phrase not in phrases]
        citations += EDGER

    paragraph = textwrap.fill(" ".join(filter(None, phrases)), 100, break_on_hyphens=False)
    return "\n\n".join([paragraph, *citations])
