"""Images annotated in whole numbers of eight bits."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lakeloc.lake.models.stored import StoredModel
from tests.support import drawn


@pytest.fixture
def annotate(synthetic, tmp_path):
    (tmp_path / "cores").mkdir()
    for number, location in enumerate(["Nucleus", "Vesicles"] * 3):
        drawn([location], 384 + 32 * number).save(tmp_path / f"cores/{number}.jpg")
    return "annotate", tmp_path / "cores", "--model", StoredModel.open(synthetic.lake, "demo-synthetic").folder


def test_the_calls_stay_and_no_other_machine_hears_of_it(cli, annotate, tmp_path):
    if not shutil.which("strace"):
        pytest.skip("it needs strace")
    cli(*annotate, "--to", tmp_path / "exact.parquet")
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect", "-o", tmp_path / "trace"]
    command = cli.command(*annotate, "--set=int8=true", "--to", tmp_path / "int8.parquet")
    outcome = subprocess.run([*trace, *command], capture_output=True, text=True)
    assert outcome.returncode == 0 and "WARNING" not in outcome.stderr, outcome.stderr
    assert "AF_INET" not in (tmp_path / "trace").read_text()

    exact, int8 = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("exact", "int8"))
    calls = [[each[0] for each in table["locations"]] for table in (exact, int8)]
    assert calls[0] == calls[1] and set(calls[0]) == {"Nucleus", "Vesicles"}
    scores = [np.array([dict(row)["Nucleus"] for row in table["scores"]]) for table in (exact, int8)]
    assert 0 < np.abs(scores[0] - scores[1]).max() < 0.1


def test_without_the_extra_it_is_named(cli, annotate, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ".[int8]" in cli.refuses(*annotate, "--set=int8=true")


def test_a_model_without_branch_p_refuses_it(cli, annotate):
    assert "does not have" in cli.refuses(*annotate[:-1], "ihc-compartments", "--set=int8=true")


def test_cells_refuse_it(cli, exported, islets, tmp_path):
    islets[:20].copy().write_h5ad(tmp_path / "a.h5ad")
    assert "int8 is for images" in cli.refuses("annotate", tmp_path / "a.h5ad", "--model", exported, "--set=int8=true")
