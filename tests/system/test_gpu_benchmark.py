"""The GPU benchmark runs on a machine that has only torch, timm and numpy."""

import subprocess
import sys

from tests.support import ROOT

BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "zarr", "pyarrow", "pandas", "scipy", "pydantic", "fsspec", "anndata"]))
sys.argv = ["gpu", "--small"]
runpy.run_module("benchmarks.speed.gpu", run_name="__main__")
"""


def test_it_checks_both_models_against_the_cpu_without_the_other_libraries():
    out = subprocess.check_output([sys.executable, "-c", BARE], cwd=ROOT, text=True)
    differences = [float(line.split("|")[-2]) for line in out.splitlines() if "| predict |" in line]
    assert len(differences) == 5 and max(differences) < 0.03
