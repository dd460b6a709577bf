"""Results on stdout."""

import json
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa

from lakeloc.cli.options import Format
from lakeloc.lake.models import StoredModel
from lakeloc.lake.parquet import read_parquet
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import RunRow
from lakeloc.lake.tables import current_path
from lakeloc.results.comparisons import effects_of_run
from lakeloc.results.overview import HEADLINES, headline, most_common_calls
from lakeloc.results.predictions import Predictions
from lakeloc.results.spreadsheet import records, write_csv
from lakeloc.spec import Annotate, Compare, Job, OnDataset


def print_table(table: pa.Table, output: Format = "table", *, verbatim: bool = False) -> None:
    if output == "csv":
        write_csv([table], sys.stdout, verbatim=verbatim)
    elif output == "json":
        rows = [dict(zip(table.column_names, row, strict=True)) for row in records(table)]
        print(json.dumps(rows, default=lambda value: _number(value) if isinstance(value, Decimal) else str(value)))
    else:
        for line in table_lines(table):
            print(line)


def _number(value: Decimal) -> int | float:
    return int(value) if value == int(value) else float(value)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_shown, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}={_shown(item)}" for key, item in value.items())
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else " " for character in text)  # no escape codes


def table_lines(table: pa.Table) -> Iterator[str]:
    rows = [list(map(_shown, row)) for row in (table.column_names, *records(table))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    numeric = [any(test(kind) for test in tests) for kind in table.schema.types]
    for row in [rows[0], ["─" * width for width in widths], *rows[1:]]:
        cells = zip(row, widths, numeric, strict=True)
        yield "  ".join(text.rjust(width) if right else text.ljust(width) for text, width, right in cells).rstrip()


def comparison_lines(effects: pa.Table) -> Iterator[str]:
    """What is the same in every row is said once, so that the table fits a screen."""
    first = effects.slice(0, 1).to_pylist()[0]
    yield f"By {_shown(first['by'])}, against {_shown(first['reference_level'])} ({first['method']})"
    yield ""
    names = [*(["protein"] if first["protein"] else []), "label", "level", "n_samples", "n_reference_samples"]
    numbers = ("mean", "reference_mean", "effect", "effect_low", "effect_high", "p_value", "fdr")
    rounded = {name: [v and float(f"{v:.3g}") for v in effects[name].to_pylist()] for name in numbers}
    shown = {name: effects[name] for name in names} | {"level": effects["level"].fill_null("(any)")}
    yield from table_lines(pa.table(shown | rounded))


def outcome_lines(lake: Lake, spec: Job, rows: list[RunRow]) -> Iterator[str]:
    if not rows:
        yield "Nothing new to annotate"
    for row in rows:
        dataset, model = row.dataset_reference, f"{row.model}@v{row.model_version}" if row.model_version else row.model
        if row.kind.startswith("ingest-"):
            yield f"Dataset {dataset}: {row.n_rows:,} {row.kind.removeprefix('ingest-')}"
        elif row.kind == "relabel":
            yield f"Dataset {dataset}: {row.n_rows:,} rows relabelled"
        elif row.kind == "compare":
            yield from comparison_lines(effects_of_run(lake, row))
        elif row.kind == "train":
            yield f"Model {model}: trained on {row.n_rows:,} rows of {dataset}"
            yield from StoredModel.open(lake, str(model)).card.remarks()
        elif row.kind == "annotate":
            genes = f"{row.genes_found:,} of {row.genes_expected:,} genes found" if row.genes_expected else ""
            scores = headline(read_parquet(lake.url(current_path("metrics", f"{row.dataset}", f"{row.model}"))))
            facts = [f"{row.n_rows:,} rows", f"{row.unknown_fraction:.1%} unknown", genes, scores]
            yield f"Annotated {dataset} with {model}: {'; '.join(filter(None, facts))}"
        else:
            url = lake.url(current_path("sweeps", f"{row.dataset}", f"{row.model}"))
            table = read_parquet(url, ["settings", "metric", "mean", "sd", "n"])
            yield from table_lines(
                table.filter([name in (*HEADLINES[:3], "n_scored") for name in table["metric"].to_pylist()])
            )
    if isinstance(spec, OnDataset | Compare) and spec.to:
        yield f"Wrote {lake.resolve(spec.to)}"
    if isinstance(spec, Annotate):
        yield ""
        yield from table_lines(
            most_common_calls(Predictions.open(lake, rows[-1].dataset_reference, f"{rows[-1].model}"))
        )
