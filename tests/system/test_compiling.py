import os
import subprocess
import sys

WITH_A_PART_WORTH_COMPILING = """
import torch
from lakeloc.devices import compile_parts
module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
module.worth_compiling = True
expected = module(torch.ones(4))
compile_parts(module, torch.device("cpu"))
assert torch.equal(module(torch.ones(4)), expected)
"""


def test_without_a_compiler_the_model_runs_as_it_is_with_a_warning(tmp_path):
    bare = os.environ | {"PATH": "", "CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    outcome = subprocess.run([sys.executable, "-c", WITH_A_PART_WORTH_COMPILING], env=bare, capture_output=True)
    assert outcome.returncode == 0 and b"torch.compile does not work" in outcome.stderr, outcome.stderr
