"""What the benchmarks share: the public data, the hardware's name, and their tables in the docs."""

import multiprocessing
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs/benchmarks").glob("*.md"))


def data_folder():
    if not os.environ.get("LAKELOC_DATA"):
        sys.exit("Set LAKELOC_DATA to the folder of public data; docs/benchmarks/README.md says what it holds.")
    return Path(os.environ["LAKELOC_DATA"]).resolve()


def hardware():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else None
    return f"{os.cpu_count()} CPUs of {name[1] if name else platform.processor()}"


def markdown(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def publish(name, text):
    """Prints a result, and puts it between its two markers in the docs."""
    print(f"\n{text}\n", flush=True)
    page, before, _, after = _find_result(name)
    page.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}")


def published(name):
    """The lines between a result's markers."""
    return _find_result(name)[2].strip().splitlines()


def _find_result(name):
    """Returns the page that has a result's markers, and its text before, between and after them."""
    for page in PAGES:
        before, _, rest = page.read_text().partition(f"<!-- {name} -->")
        between, end, after = rest.partition(f"<!-- /{name} -->")
        if end:
            return page, before, between, after
    sys.exit(f"No page of docs/benchmarks has <!-- {name} --> and <!-- /{name} -->.")


def _peer_python(variable, name, *packages):
    """Returns the Python of a peer's own environment, which is made on first use."""
    home = Path(os.environ.get(variable, ROOT / ".tools" / name))
    if not (home / "bin/python").exists():
        uv = sys.executable, "-m", "uv", "--quiet"
        subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
        subprocess.run([*uv, "pip", "install", "--python", home / "bin/python", *packages], check=True)
    return home / "bin/python"


def celltypist_command(*arguments):
    """CellTypist trains only with scikit-learn below 1.8, so it gets an environment of its own."""
    packages = "celltypist==1.7.1", "scikit-learn<1.8", "scikit-image", "singler"  # Scrublet needs scikit-image
    python = _peer_python("CELLTYPIST_ENV", "celltypist", *packages)
    return [str(part) for part in (python, ROOT / "benchmarks/peers/celltypist_peer.py", *arguments)]


def actinn_command(*arguments):
    python = _peer_python("ACTINN_ENV", "actinn", "actinn-jax==0.3.1")
    return [str(part) for part in (python, ROOT / "benchmarks/peers/actinn_peer.py", *arguments)]


def scrublet_command(*arguments):
    python = _peer_python("SCRUBLET_ENV", "scrublet", "scrublet==0.2.3")
    return [str(part) for part in (python, ROOT / "benchmarks/peers/scrublet_peer.py", *arguments)]


def _hold_to_a_core(cores):
    os.sched_setaffinity(0, [cores.get()])


def on_each_core(function, arguments):
    """Returns the function's result for each tuple of arguments, from processes that have one core each."""
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ProcessPoolExecutor(len(os.sched_getaffinity(0)), context, _hold_to_a_core, [cores]) as pool,
    ):
        return list(pool.map(function, *zip(*arguments, strict=True)))
