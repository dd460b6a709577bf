"""What the one thread that feeds a GPU has to do for images, with the network replaced by a no-op. It needs no GPU."""

import tempfile
import time
from collections import defaultdict
from functools import partial, wraps
from unittest.mock import patch

import numpy as np
import torch

import lakeloc
from benchmarks.common import data_folder, hardware, markdown, publish
from lakeloc.engine import loop
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.annotating.preparing import prepare
from lakeloc.images.model.network import Branch, BranchOutput
from lakeloc.images.model.stain_branch import WIDTH
from lakeloc.images.store.parts import StoredImage

STEPS = {"d": 40, "p": 160}
PIXELS_OF_A_FEATURE = 16


def no_network(branch, pixels):
    side = pixels.shape[1] // PIXELS_OF_A_FEATURE
    logits = torch.full((len(pixels), branch.classifier.out_features), 3.0)
    return BranchOutput(torch.zeros(len(pixels), 1, side, side), logits, logits)


def no_backbone(tiles, bf16):
    return torch.nn.functional.pad(tiles["measurements"], (WIDTH, 0))


def clocks():
    """The CPU seconds of this thread and of the whole process, and the requests so far."""
    return np.array([time.thread_time(), time.process_time(), StoredImage._fetch.call_count])


def metered(function, totals, key_of):
    """Returns the function, which now adds what each call takes to one of the totals."""

    @wraps(function)
    def with_meter(*arguments):
        before = clocks()
        result = function(*arguments)
        totals[key_of(*arguments)] += clocks() - before
        return result

    return with_meter


def row(title, n, of_consumer, of_all, n_requests):
    of_tasks = of_all - of_consumer
    return [title, f"{1000 * of_consumer / n:.1f}", f"{1000 * of_tasks / n:.0f}", f"{n_requests / n:.1f}"]


def annotating(lake, title, model):
    totals = defaultdict(int)
    before = clocks()
    with patch.object(ImagePredictor, "__call__", metered(ImagePredictor.__call__, totals, lambda *_: "all")):
        lakeloc.run({"kind": "annotate", "dataset": "cores", "model": model, "device": "cpu"}, lake=lake)
    _, of_all, n_requests = clocks() - before
    n_images = len(lakeloc.read_table("image_predictions", lake=lake, model=model))
    return row(f"an image, by {title}", n_images, totals["all"][0], of_all, n_requests)


def training(lake):
    totals = defaultdict(int)
    settings = {"pretrained": False, "d_steps": STEPS["d"], "p_steps": STEPS["p"]}
    job = {"kind": "train", "dataset": "cores", "model": "usual", "settings": settings, "device": "cpu"}
    with (
        patch.object(loop, "train_step", lambda *_: torch.zeros(())),
        patch.object(loop, "_save_checkpoint", lambda *_: None),
        patch.object(loop, "_run_stage", metered(loop._run_stage, totals, lambda run, network, stage, *_: stage.name)),
        patch("lakeloc.pipelines.train.annotate"),
    ):
        lakeloc.run(job | {"test_fraction": 0, "validation_fraction": 0}, lake=lake)
    return [row(f"a training batch of branch {name.upper()}", STEPS[name], *totals[name]) for name in STEPS]


def main():
    with (
        tempfile.TemporaryDirectory() as lake,
        patch.object(Branch, "forward", no_network),
        patch("lakeloc.images.annotating.locating.tile_features", no_backbone),
        patch("lakeloc.images.training.stain_stage.tile_features", no_backbone),
        patch("lakeloc.images.annotating.annotation.prepare", partial(prepare, for_gpu=True)),
        patch.object(StoredImage, "_fetch", autospec=True, side_effect=StoredImage._fetch),
    ):
        manifest = str(data_folder() / "images/single_label.csv")
        lakeloc.run({"kind": "ingest-images", "name": "cores", "sources": [manifest]}, lake=lake)
        of_training = training(lake)
        rows = [annotating(lake, "`ihc-compartments`", "ihc-compartments"), annotating(lake, "the default", "usual")]
    header = ["for", "ms of the GPU's thread", "ms of CPU tasks", "requests"]
    publish("feeding", f"{markdown(header, rows + of_training)}\n\nCPU time on {hardware()}.")


if __name__ == "__main__":
    main()
