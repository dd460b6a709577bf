"""A run says each thing once, however many files or steps come upon it."""

import pandas as pd
import pytest

from lakeloc.cells.ingest.messages import merge_messages
from tests.support import write_mtx

OUTDATED = ["FAM46C", "SEPT7"]


def repeated_lines(text):
    lines = pd.Series([line for line in text.splitlines() if line.startswith(("warning", "Note"))])
    return list(lines[lines.duplicated()])


def test_ten_runs_of_a_pipeline_get_each_note_and_warning_once(cli, islets, exported, tmp_path):
    for number in range(10):
        cells = islets[20 * number : 20 * number + 20].copy()
        odd_names = [*OUTDATED[: 1 + number % 2], "1-Mar"]
        cells.var_names = [*cells.var_names[: -len(odd_names)], *odd_names]
        write_mtx(cells, tmp_path / f"run{number}/outs")
        (tmp_path / f"run{number}/outs/web_summary.html").touch()
    names = [f"run{number}" for number in range(10)]
    runs = {"path": names, "sample": names, "condition": ["sick", "well"] * 5}
    pd.DataFrame(runs).to_csv(sheet := tmp_path / "samples.csv", index=False)

    said = cli("annotate", "study", "--samples", sheet, "--model", exported).err
    for words in ("1–2 outdated symbols", "Excel's dates", "one matrix for each sample", "are not read"):
        [line] = [line for line in said.splitlines() if words in line]
        assert "run0" in line and "and 2 more" in line

    compare = "compare", "study", "--model=pancreas", "--by=condition", "--sample=sample", "--to", tmp_path / "x.html"
    assert repeated_lines(cli(*compare).err) == []


def test_the_trials_of_a_sweep_share_a_note_and_the_next_job_gives_it_again(cli, islets, tmp_path):
    islets[:100].copy().write_h5ad(tmp_path / "cells.h5ad")
    cli.ingest(tmp_path / "cells.h5ad")
    train = "{dataset: cells, preset: tiny, settings: {steps: 2}}"
    (tmp_path / "job.yaml").write_text(f"kind: sweep\nname: trials\nseeds: [0, 1]\ntrain: {train}\n")
    for _ in range(2):
        said = cli("submit", tmp_path / "job.yaml", "--engine=local", "--force").err
        assert said.count("too few to search for doublets") == 1 and said.count("Annotating (parts): 1/1") == 2


@pytest.mark.parametrize(
    ("messages", "merged"),
    [
        ({"/x/a": ["2 are odd"]}, ["/x/a: 2 are odd"]),
        ({"/x/a1": ["999 are odd"], "/x/a2": ["1,200 are odd"]}, ["a1, a2 in /x: 999–1,200 are odd"]),
        ({"s3://a/m": ["odd"], "s3://b/m": ["odd"]}, ["s3://a/m, s3://b/m: odd"]),
        ({"/a": ["no 1.txt"], "/b": ["no 2.txt"]}, ["/a: no 1.txt", "/b: no 2.txt"]),
    ],
)
def test_only_messages_that_differ_in_counts_are_merged(messages, merged):
    assert merge_messages(messages) == merged
