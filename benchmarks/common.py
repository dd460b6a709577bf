"""What the benchmarks share: the public data, the hardware's name, and their tables in the docs."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/benchmarks.md"


def data_folder():
    if not os.environ.get("LAKELOC_DATA"):
        sys.exit("Set LAKELOC_DATA to the folder of public data; docs/benchmarks.md says what it holds.")
    return Path(os.environ["LAKELOC_DATA"]).resolve()


def hardware():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else None
    return f"{os.cpu_count()} cores of {name[1] if name else platform.processor()}"


def markdown(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def publish(name, text):
    """Prints a result, and puts it between its two markers in the docs."""
    print(f"\n{text}\n", flush=True)
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = PAGE.read_text().partition(start)
    if end not in rest:
        sys.exit(f"{PAGE} has no {start} and {end}.")
    PAGE.write_text(f"{before}{start}\n{text}\n{end}{rest.partition(end)[2]}")


def published(name):
    """The lines between a result's markers."""
    return PAGE.read_text().partition(f"<!-- {name} -->")[2].partition(f"<!-- /{name} -->")[0].strip().splitlines()


def celltypist_command(*arguments):
    """CellTypist trains only with scikit-learn below 1.8, so it gets an environment of its own."""
    home = Path(os.environ.get("CELLTYPIST_ENV", ROOT / ".tools/celltypist"))
    if not (home / "bin/celltypist").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(
            [home / "bin/pip", "install", "-q", "celltypist==1.7.1", "scikit-learn<1.8", "singler"], check=True
        )
    return [str(part) for part in (home / "bin/python", ROOT / "benchmarks/celltypist_peer.py", *arguments)]
