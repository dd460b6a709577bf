"""Damaged and oversized input gets a message, within a cap on time and memory."""

import gzip
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support import ROOT, finished, small_cells, write_10x_h5, write_mtx

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits")
MIB = 1 << 20


def test_spoilt_files_give_a_message_and_never_a_crash(tmp_path):
    command = [sys.executable, "-m", "tests.fuzzing", tmp_path]
    outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    n_refused = dict(map(str.split, outcome.stdout.splitlines()))
    assert len(n_refused) == 16 and "0" not in n_refused.values()


def one_line_of_4_gib(path, start=b""):
    path.write_bytes(gzip.compress(start) + gzip.compress(b"0," * (8 * MIB)) * 256)
    return path


@pytest.mark.parametrize("role", ["matrix", "labels", "barcodes"])
def test_a_small_file_that_unpacks_to_one_endless_line(cli, tmp_path, role):
    if role == "barcodes":
        one_line_of_4_gib((source := write_mtx(small_cells(), tmp_path)) / "barcodes.tsv.gz")
    else:
        source = one_line_of_4_gib(tmp_path / "a.csv.gz")
    labelled = [write_10x_h5(small_cells(), tmp_path), "--labels"] if role == "labels" else []
    command = ["prlimit", f"--data={1500 * MIB}", *cli.command("ingest", "cells", *labelled, source, "--name=x")]
    outcome = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert outcome.returncode == 2 and "line over the limit of 64 MiB" in outcome.stderr


def test_an_archive_that_unpacks_to_far_more_than_its_size(cli, tmp_path):
    member = tarfile.TarInfo("cells.csv")
    member.size = 4096 * MIB
    one_line_of_4_gib(tmp_path / "a.tar.gz", member.tobuf())
    assert "500 times its size" in cli.refuses("ingest", "cells", tmp_path / "a.tar.gz", "--name=x")


ALIASES = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(10))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(ALIASES, "100,000 values"), ("a: &a [*a]", "100,000 values"), ("a: " + "[" * 5000 + "]" * 5000, "30 levels")],
    ids=["aliases", "a loop", "brackets"],
)
def test_a_job_file_that_stands_for_too_much(cli, tmp_path, content, cause):
    (tmp_path / "job.yaml").write_text(f"kind: train\n{content}")
    assert cause in cli.refuses("submit", tmp_path / "job.yaml")


def test_an_ingest_under_an_ascii_locale(cli, tmp_path):
    cells = small_cells()
    cells.obs["cell_type"] = "β cell"
    cells.write_h5ad(tmp_path / "a.h5ad")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for flags in ([], ["--dry-run"]):
        assert (
            "20 cells"
            in finished(cli.start("ingest", "cells", tmp_path / "a.h5ad", "--name=x", *flags, **ascii_only)).out
        )
