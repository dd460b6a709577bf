"""Results on stdout."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa

from lakeloc.cli.options import Format
from lakeloc.family import Outcome
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.commits.tables import current_path
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.registry import formats_of
from lakeloc.lake.root import Lake
from lakeloc.results.comparisons import MIXED_TYPES, SIGNIFICANT, changes_by_type, effects_of_run
from lakeloc.results.predictions import Predictions
from lakeloc.results.spreadsheet import csv_pieces, python_rows
from lakeloc.results.summaries import HEADLINES, Answers, headline
from lakeloc.spec import Annotate, AnnotateNew, Compare, Job, OnDataset, Sweep
from lakeloc.storage.parquet import read_parquet

SWEEP_METRICS_PRINTED = (*HEADLINES[:3], "n_scored")


def print_table(table: pa.Table, output: Format = "table", *, verbatim: bool = False) -> None:
    """Prints a table as aligned text, CSV or JSON. `verbatim` is as in `csv_pieces`."""
    if output == "csv":
        sys.stdout.writelines(str(piece, "utf-8") for piece in csv_pieces([table], verbatim=verbatim))
    elif output == "json":
        rows = [dict(zip(table.column_names, row, strict=True)) for row in python_rows(table)]
        print(json.dumps(rows, default=_json_value))
    else:
        for line in table_lines(table):
            print(line)


def _json_value(value: Any) -> int | float | str:
    """Converts a value that JSON has no type for: a decimal to a number, and anything else to text."""
    if not isinstance(value, Decimal):
        return str(value)
    return int(value) if value == int(value) else float(value)


def _as_text(value: Any) -> str:
    """Returns a value as one line of text that is safe to print on a terminal."""
    if value is None:
        return ""
    if isinstance(value, list):
        return "; ".join(map(_as_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}={_as_text(item)}" for key, item in value.items())
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else " " for character in text)  # no escape codes


def _is_numeric(arrow_type: pa.DataType) -> bool:
    return pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type)


def table_lines(table: pa.Table) -> Iterator[str]:
    """Yields a table as aligned text: a header, a rule and the rows, with numbers aligned to the right."""
    header = list(map(_as_text, table.column_names))
    rows = [list(map(_as_text, row)) for row in python_rows(table)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["─" * width for width in widths]
    numeric = [_is_numeric(arrow_type) for arrow_type in table.schema.types]

    for row in [header, rule, *rows]:
        padded = []
        for text, width, is_number in zip(row, widths, numeric, strict=True):
            padded.append(text.rjust(width) if is_number else text.ljust(width))
        yield "  ".join(padded).rstrip()


def _three_digits(value: float | None) -> float | None:
    """Rounds a number to three significant digits."""
    return None if value is None else float(f"{value:.3g}")


def _named_rows(effects: pa.Table) -> dict[str, Any]:
    """Returns the first columns of a printed comparison: what was compared, and in how many samples."""
    labels = zip(effects["label"].to_pylist(), effects["includes"].to_pylist(), strict=True)
    return {
        "label": [f"{label} (all)" if includes else label for label, includes in labels],
        "level": effects["level"].fill_null("(any)"),
        "n_samples": effects["n_samples"],
        "n_reference_samples": effects["n_reference_samples"],
    }


def _effect_lines(effects: pa.Table) -> Iterator[str]:
    """Yields the rows of `comparisons`."""
    columns = {"protein": effects["protein"]} if effects["protein"][0].as_py() else {}
    columns |= _named_rows(effects)
    for name in ("mean", "reference_mean", "effect", "effect_low", "effect_high", "p_value", "fdr"):
        columns[name] = [_three_digits(value) for value in effects[name].to_pylist()]
    if effects["not_tested"].null_count < effects.num_rows:
        columns["not_tested"] = effects["not_tested"]
    yield from table_lines(pa.table(columns))
    if effects["includes"].null_count < effects.num_rows:
        yield ""
        yield "(all): with every type under it. The column `includes` of the table `comparisons` lists them."


def _gene_lines(effects: pa.Table) -> Iterator[str]:
    """Yields a row for each tested type of `gene_comparisons`, and then the names of the others."""
    types = changes_by_type(effects)
    tested = types.filter(types["not_tested"].is_null())
    changes = {name: tested[name] for name in ("n_genes", "up", "down", "surest")}
    yield from table_lines(pa.table(_named_rows(tested) | changes))
    yield ""
    yield f"up, down: the genes with an FDR under {SIGNIFICANT}. For every gene, add --format csv."
    if tested["includes"].null_count < tested.num_rows:
        yield f"(all): {MIXED_TYPES}"

    untested = defaultdict(list)
    for row in types.filter(types["not_tested"].is_valid()).to_pylist():
        untested[row["level"], row["not_tested"]].append(row["label"])
    for (level, reason), labels in untested.items():
        yield _as_text(f"Not tested in {level} ({reason}): {'; '.join(labels)}")


def comparison_lines(effects: pa.Table) -> Iterator[str]:
    """Yields a comparison as text. What is the same in every row is said once, so that it fits a screen."""
    first = effects.slice(0, 1).to_pylist()[0]
    yield f"By {_as_text(first['by'])}, against {_as_text(first['reference_level'])} ({first['method']})"
    yield ""
    yield from _gene_lines(effects) if "gene" in first else _effect_lines(effects)


def _annotation_summary(lake: Lake, row: RunRow) -> str:
    """Says how many rows an annotation labelled and left unknown, how many genes it found, and how it scored."""
    predictions = Predictions.of_run(lake, row)
    answers = Answers.of(predictions)
    facts = [answers.total, f"{answers.unknown_fraction:.1%} unknown"]
    if n_expected := row.count("genes_expected"):
        facts.append(f"{row.count('genes_found'):,} of {n_expected:,} genes found")
    if scores := headline(predictions.read("metrics")):
        facts.append(scores)
    return "; ".join(facts)


def _answer_lines(lake: Lake, row: RunRow) -> Iterator[str]:
    """Yields the table of an annotation's commonest answers, and says what its percentages are of."""
    predictions = Predictions.of_run(lake, row)
    answers = Answers.of(predictions)
    formats = formats_of(predictions.dataset.manifest.family)
    header = formats.call_column, formats.name, "percent"
    yield ""
    yield from table_lines(pa.Table.from_pylist([dict(zip(header, line, strict=True)) for line in answers.commonest()]))
    if answers.left_out:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in answers.left_out.most_common())
        yield ""
        yield f"Percentages are of the {answers.total}. Of the {row.n_rows:,} barcodes, these are left out: {reasons}."


def _sweep_lines(lake: Lake, row: RunRow, published: dict[str, tuple[float, float]]) -> Iterator[str]:
    """Yields the main metrics of each setting of a sweep, as a table, and their range beside any published one."""
    path = current_path("sweeps", str(row.dataset), str(row.model))
    table = read_parquet(lake.url(path), ["settings", "metric", "mean", "sd", "n"])
    mask = [metric in SWEEP_METRICS_PRINTED for metric in table["metric"].to_pylist()]
    yield from table_lines(table.filter(mask))
    for metric, (low, high) in published.items():
        means = [score["mean"] for score in table.to_pylist() if score["metric"] == metric]
        if means:
            yield f"{metric}: {min(means):.3f}–{max(means):.3f} over {len(means)} settings; published: {low}–{high}"


def _run_lines(lake: Lake, row: RunRow) -> Iterator[str]:
    """Yields the lines that say what one run made."""
    dataset = row.dataset_reference
    model = f"{row.model}@v{row.model_version}" if row.model_version else row.model
    if row.kind.startswith("ingest-"):
        yield f"Dataset {dataset}: {row.n_rows:,} {row.kind.removeprefix('ingest-')}"
    elif row.kind == "compare":
        yield from comparison_lines(effects_of_run(lake, row))
    elif row.kind == "train":
        yield f"Model {model}: trained on {row.n_rows:,} rows of {dataset}"
        yield from StoredModel.open(lake, str(model)).card.remarks()
    elif row.kind == "annotate":
        yield f"Annotated {dataset} with {model}: {_annotation_summary(lake, row)}"


def outcome_lines(lake: Lake, spec: Job, outcome: Outcome) -> Iterator[str]:
    """Yields what a finished job prints: lines on each of its runs, any file it wrote, and an annotation's calls."""
    if isinstance(spec, AnnotateNew) and not outcome.runs:
        yield "Nothing new to annotate"
    if outcome.table is not None:
        yield from table_lines(outcome.table)
    yield from outcome.lines
    for row in outcome.runs:
        yield from _run_lines(lake, row)

    if isinstance(spec, Sweep):
        yield from _sweep_lines(lake, outcome.runs[-1], spec.published)
    if isinstance(spec, OnDataset | Compare) and spec.to:
        yield f"Wrote {lake.resolve(spec.to)}"
    if isinstance(spec, Annotate):
        yield from _answer_lines(lake, outcome.runs[-1])
