"""A lake on exFAT, which has no hard links."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import Cli


@pytest.fixture
def on_exfat(tmp_path):
    if not all(map(shutil.which, ("mkfs.exfat", "mount.exfat-fuse", "losetup"))) or os.geteuid():
        pytest.skip("it needs root, exfatprogs and exfat-fuse")
    (image := tmp_path / "disk").touch()
    os.truncate(image, 256 << 20)
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    attached = subprocess.run(["losetup", "--find", "--show", image], capture_output=True, text=True)
    if attached.returncode or not os.path.exists("/dev/fuse"):
        pytest.skip("it needs a loop device and FUSE")
    with ExitStack() as undo:
        undo.callback(subprocess.run, ["losetup", "--detach", device := attached.stdout.strip()])
        (mounted := tmp_path / "mounted").mkdir()
        subprocess.run(["mount.exfat-fuse", device, mounted], check=True, capture_output=True)
        undo.callback(subprocess.run, ["umount", "--lazy", mounted])
        with pytest.raises(OSError):
            (mounted / "a").touch() or os.link(mounted / "a", mounted / "b")
        yield Cli(mounted / "lake")


def test_the_whole_flow_and_a_race(on_exfat, pancreas, monkeypatch):
    monkeypatch.setattr("lakeloc.lake.root.SECONDS_TO_FILL_A_CLAIM", 1)
    on_exfat.lake.write("models/m/v1.json", b"")  # the claim of a job that was killed
    on_exfat("train", Path(pancreas.root).with_name("reference.h5ad"), "--model=m", "--preset=tiny")
    assert on_exfat.metric("accuracy", "test") > 0.9 and "m@v1" in on_exfat("ls").out
    assert "No damage" in on_exfat("verify").out
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: on_exfat.lake.create("seen/raced", b"%d" % number), range(8)))
    assert won.count(True) == 1 and on_exfat.lake.read("seen/raced") == b"%d" % won.index(True)
