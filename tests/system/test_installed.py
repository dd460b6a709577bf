"""lakeloc as users install it, away from the checkout and from any network."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import require_namespaces
from tests.support import ROOT, Cli

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def install(folder):
    shutil.copytree(ROOT, source := folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "docs"))
    shutil.rmtree(source / "lake", ignore_errors=True)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *arguments], check=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", folder, source], check=True)
    for target, origin in (("wheel", next(folder.glob("*.whl"))), ("git", f"git+{source.as_uri()}")):
        subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", folder / target, origin], check=True)


@pytest.fixture(scope="module")
def installed(built_once):
    """Two folders: from a wheel, and from a git URL."""
    folder = built_once("installed", install)
    return folder / "wheel", folder / "git"


def as_a_user(package, folder, *command):
    """With none of the variables that keep the tests' own Ray quiet."""
    of_the_tests = "RAY_", "REPORTER_", "GLOO_", "NCCL_", "AWS_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(of_the_tests)}
    environment |= {"PYTHONPATH": str(package), "HOME": str(folder), "RAY_worker_niceness": "0"}
    outcome = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return outcome


def test_the_wheel_and_the_git_url_give_one_package_with_its_jobs(installed, tmp_path):
    contents = []
    for folder in installed:
        files = filter(Path.is_file, folder.glob("lakeloc/**/*.*"))
        contents.append({path.relative_to(folder): path.read_bytes() for path in files if path.suffix != ".pyc"})
    assert contents[0] == contents[1] and Path("lakeloc/reports/page.html") in contents[0]
    for package in installed:
        assert as_a_user(
            package, tmp_path, "python", "-c", "import lakeloc; print(lakeloc.__file__)"
        ).stdout.startswith(str(package))
        outcome = as_a_user(package, tmp_path, package / "bin/lakeloc", "submit", "train-hcl", "--dry-run")
        assert "raw/hcl" in outcome.stdout and "figshare" in outcome.stderr


@pytest.mark.ray
def test_the_demo_contacts_nothing_and_listens_on_loopback_only(installed, tmp_path):
    require_namespaces()
    if not shutil.which("strace"):
        pytest.skip("it needs strace")
    trace = "strace -f -qq -yy --seccomp-bpf -e trace=connect,listen -e signal=none -o trace"
    trace += f" {installed[0]}/bin/lakeloc demo"
    outcome = as_a_user(installed[0], tmp_path, "unshare", "--net", "sh", "-c", f"ip link set lo up && {trace}")
    assert "$ lakeloc query" in outcome.stdout and "CD19+ B" in outcome.stdout and "ray::" not in outcome.stderr
    assert Cli(tmp_path / "lake").metric("accuracy", "test") >= 0.7
    calls = (tmp_path / "trace").read_text()
    contacted = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', calls))
    listening = set(re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]*?)\]?:\d+\]>", calls))
    assert contacted and listening and contacted | listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
