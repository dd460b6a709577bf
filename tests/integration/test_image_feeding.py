"""The work on images that CPU tasks do, so that the thread of a GPU does not."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lakeloc.contracts import Worker
from lakeloc.images.annotating.annotation import ImageAnnotation
from lakeloc.images.annotating.preparing import map_shape
from lakeloc.images.model.network import Branch
from lakeloc.images.model.objective import BranchObjective
from lakeloc.images.model.settings import PRESETS, ImageSettings
from lakeloc.images.store.parts import StoredImage, stored_images
from lakeloc.images.training import stage
from lakeloc.images.training.batches import draw_pairs, draw_pool
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.spec import Annotate

TINY = ImageSettings(**PRESETS["tiny"])


@contextmanager
def no_decoding():
    failure = AssertionError("an image was decoded outside a task")
    with patch.object(Image, "open", side_effect=failure), patch("cv2.imdecode", side_effect=failure):
        yield


@pytest.mark.parametrize("name", ["demo-synthetic", "ihc-compartments"])
def test_the_predictor_of_a_gpu_decodes_nothing_and_calls_what_a_notebook_does(synthetic, name):
    dataset = Dataset.open(synthetic.lake, "demo-synthetic")
    splits = dataset.codes(np.arange(2))
    job = Annotate(dataset="demo-synthetic", model=name)
    annotation = ImageAnnotation(dataset, StoredModel.open(synthetic.lake, name), job, splits)
    block = annotation.read_for_gpu(annotation.ranges[0])
    predictor = annotation.load("cpu")
    with no_decoding():
        rows = predictor(block)

    calls = predictor.calls([image.load() for image in stored_images(dataset.lake, annotation.ranges[0])])
    assert rows.select(calls.column_names).equals(calls) and all(rows["n_nuclei"].to_pylist())


@pytest.mark.parametrize("view_size", [192, 100])
def test_the_map_has_the_shape_of_branch_ds_features(view_size):
    settings = replace(TINY, view_size=view_size)
    views = torch.zeros(1, view_size, view_size, 3, dtype=torch.uint8)
    assert map_shape(settings) == Branch(2, settings).eval()(views).features.shape[2:]


def test_training_fetches_a_record_once_for_many_patches_and_resumes_with_the_same_batches(synthetic, monkeypatch):
    monkeypatch.setattr(stage, "IMAGES_IN_A_POOL", 4)
    monkeypatch.setattr(stage, "PIXELS_PER_READ", 3 * TINY.batch_size * TINY.patch_size**2)
    dataset = Dataset.open(synthetic.lake, "demo-synthetic")
    rows = np.arange(10)
    images = stored_images(dataset.lake, rows_by_part(dataset.manifest.parts, dataset.codes(rows))[0])
    data = stage.LabelledImages(images, rows % 2, np.eye(2, dtype=np.float32), rows, rows[:0], 0, None, pd.DataFrame())
    settings = replace(TINY, p_steps=6)
    worker = Worker(0, 1, torch.device("cpu"), 1, map)
    surveyed = stage.WorkerImages(data, settings, worker)
    training = stage.ImageStage("p", BranchObjective(Branch(2, settings), None, False), None, surveyed)
    assert len(surveyed.training) == 10

    with patch.object(StoredImage, "_fetch", autospec=True, side_effect=StoredImage._fetch) as fetch:
        batches = [batch["pixels"] for batch in training.batches(0)]
    assert len(batches) == 6 and fetch.call_count == 2 * 4
    assert np.array_equal([batch["pixels"] for batch in training.batches(4)], batches[4:])


def test_pools_leave_each_image_its_chance():
    rows_by_set = np.split(np.arange(1010), [900, 1000])
    rng = np.random.default_rng(0)
    drawn = np.concatenate([draw_pairs(rows_by_set, 200, rng, draw_pool(rows_by_set, 128, rng)) for _ in range(100)])
    shares = np.histogram(drawn, [0, 900, 1000, 1010])[0] / len(drawn)
    assert np.allclose(shares, np.sqrt([900, 100, 10]) / np.sqrt([900, 100, 10]).sum(), atol=0.02)
    assert len(set(drawn)) > 1000
