"""A flipped bit in anything that the lake stores is noticed."""

import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import Cli


@contextmanager
def flipped(path, position):
    content = path.read_bytes()
    position = int(position * len(content))
    path.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
    yield
    path.write_bytes(content)


@pytest.fixture
def copy(pancreas, tmp_path):
    return Cli(shutil.copytree(pancreas.root, tmp_path / "lake"))


def stored(cli, pattern):
    return sorted(path for path in Path(cli.root).glob(pattern) if path.is_file())


def test_verify_names_the_version_of_any_file_that_is_changed_or_missing(copy):
    assert "No damage in 2 dataset version(s), 1 model version(s)" in copy("verify").out
    rng = random.Random(0)
    for name, pattern in (("atlas", "datasets/atlas/data/**/*"), ("pancreas", "models/pancreas/data/**/*")):
        for path in rng.sample(files := stored(copy, pattern), min(12, len(files))):
            with flipped(path, rng.random()):
                assert f"`lakeloc rm {name}@v1" in copy("verify", status=1).out, path
                path.unlink()
                assert f"`lakeloc rm {name}@v1" in copy("verify", status=1).out, path


@pytest.mark.parametrize(
    "pattern",
    [
        "datasets/atlas/v1.json",
        "datasets/atlas/data/*/*.zarr/X/data/c/0",
        "datasets/atlas/data/*/*.zarr/X/indices/c/0",
        "datasets/atlas/data/*/part*.parquet",
        "datasets/atlas/data/*/genes*.parquet",
        "models/pancreas/data/*/weights.safetensors",
        "models/pancreas/data/*/model.json",
    ],
)
def test_annotation_refuses_what_is_damaged_and_keeps_the_old_result(copy, pattern):
    before = copy.table("cell_predictions")
    with flipped(stored(copy, pattern)[0], 0.5):
        assert "damaged" in copy.refuses("annotate", "atlas", "--model=pancreas", "--force")
    assert copy.table("cell_predictions").equals(before)


def test_doing_what_verify_says_mends_the_lake(copy):
    before = copy.table("cell_predictions", dataset="atlas")
    atlas = before["source"][0]
    flipped(stored(copy, "tables/cell_predictions/dataset=atlas/*/*")[0], 0.3).__enter__()
    assert "Run the job that made it again" in copy("verify", status=1).out
    copy("annotate", "atlas", "--model=pancreas")
    stored(copy, "datasets/atlas/data/*/*.zarr/X/data/c/0")[0].unlink()
    assert f"`lakeloc ingest` on {atlas}" in copy("verify", status=1).out
    copy("rm", "atlas@v1", "--kind=dataset", "--yes")
    copy("annotate", atlas, "--model=pancreas")
    assert "No damage" in copy("verify").out
    assert copy.table("cell_predictions", dataset="atlas")["confidence"].equals(before["confidence"])


def test_a_damaged_image_is_noticed_in_annotation_and_in_training(synthetic, tmp_path):
    cli = Cli(shutil.copytree(synthetic.root, tmp_path / "lake"))
    tiles = stored(cli, "datasets/*/data/*/*.tiles")[0]
    tiles.write_bytes(bytes(byte ^ (position % 500 == 499) for position, byte in enumerate(tiles.read_bytes())))
    for command in (("annotate", "--model=demo-synthetic", "--force"), ("train", "--model=m", "--preset=tiny")):
        assert f"{tiles} is damaged" in cli.refuses(command[0], "demo-synthetic", *command[1:])


def test_an_old_lake_is_checked_as_far_as_it_can_be(old_lake):
    outcome = old_lake("verify")
    assert "No damage" in outcome.out and "no checksums" in outcome.err
    with flipped(stored(old_lake, "datasets/reference/data/*/*.zarr/X/data/c/0")[0], 0.9999):
        assert "reference@v1 has 1 damaged" in old_lake("verify", status=1).out
