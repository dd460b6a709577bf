"""Annotating 200 real cores (94, repeated), beside a plain eager loop over the same JPEGs."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.common import data_folder, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure, median_of
from benchmarks.training import PLAIN_IMAGES
from lakeloc.images.annotating.patches import place_patches
from lakeloc.images.model.network import DeePSLoc, branch_scores
from lakeloc.images.model.settings import ImageSettings

N_CORES = 200


@torch.inference_mode()
def eager(folder):
    """The plain network in fp32, unfused, one core at a time. Its weights do not matter to its speed."""
    settings = ImageSettings(**PLAIN_IMAGES, bf16=False)
    network = DeePSLoc(5, settings).eval().to(memory_format=torch.contiguous_format)
    for branch in (network.d, network.p):
        branch.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    for path in sorted(Path(folder).glob("*.jpg")):
        image = Image.open(path)
        view = np.array(image.resize((settings.view_size,) * 2, Image.Resampling.BILINEAR, (400, 400, 2600, 2600)))
        seen = network.d(torch.from_numpy(view)[None])
        placed = place_patches(seen.features.mean(1)[0].numpy(), view, *image.size, settings)
        patches = np.array([image.crop((x, y, x + size, y + size)) for x, y, size, _ in placed])
        branch_scores(seen.logits, network.p(torch.from_numpy(patches)).logits[None], False)


def main():
    images = data_folder() / "images"
    cores = [path for path in sorted(images.glob("*/*.jpg")) if Image.open(path).size == (3000, 3000)]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "cores")).mkdir()
        for number in range(N_CORES):
            (folder / f"{number:03}.jpg").symlink_to(cores[number % len(cores)])

        def run(*arguments):
            return measure(LAKELOC, *arguments, "--lake", f"{scratch}/lake")

        steps = "--set=settings.d_steps=1", "--set=settings.p_steps=1", "--set=validation_fraction=0"
        plain = [f"--set=settings.{name}={value}".lower() for name, value in PLAIN_IMAGES.items()]
        run("ingest", "images", images / "multi_label.csv", "--name", "few")
        run("train", "few", "--model", "m", "--test-fraction", "0", *steps, *plain)
        annotate = LAKELOC, "annotate", "cores", "--model=m", "--force", "--set=nuclei=false", f"--lake={scratch}/lake"
        found = {
            "ingest": run("ingest", "images", folder, "--name", "cores"),
            "**annotate**": median_of(*annotate),
            "**annotate with int8**": median_of(*annotate, "--set=int8=true"),
            "eager loop": median_of(sys.executable, "-m", "benchmarks.speed.images", folder),
        }
        stored = sum(path.stat().st_size for path in Path(scratch, "lake/datasets/cores").rglob("*.*"))
        times = stored / sum(path.stat().st_size for path in folder.iterdir())
    table = markdown(
        [f"{N_CORES} images", "seconds", "peak GB"],
        [[name, f"{each.seconds:.1f}", f"{each.gigabytes:.2f}"] for name, each in found.items()],
    )
    gain, int8 = (found["eager loop"].seconds / found[f"**annotate{how}**"].seconds for how in ("", " with int8"))
    publish(
        "image-speed",
        f"{table}\n\nThe job is {gain:.1f} times as fast as the loop, and {int8:.1f} times with int8, on {hardware()}. "
        f"The tiles take {times:.2f} times the JPEGs' bytes.",
    )


if __name__ == "__main__":
    eager(sys.argv[1]) if sys.argv[1:] else main()
