"""Virtual stains: where they put DAB, what they teach, and how a model reads few stained cells."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from lakeloc.images.annotating.locating import Finding
from lakeloc.images.annotating.patches import stained_squares
from lakeloc.images.ingest.synthetic import draw_core
from lakeloc.images.measuring.stain import dye_amounts, stain_weights
from lakeloc.images.model.settings import CYTOPLASMIC, MEMBRANOUS, NUCLEAR, ImageSettings
from lakeloc.images.training.virtual.cells import drawn_cells
from lakeloc.images.training.virtual.sampler import VirtualStainSampler
from lakeloc.images.training.virtual.stains import PAINTERS, paint
from lakeloc.images.training.virtual.textures import Canvas


@pytest.mark.parametrize("compartment", PAINTERS)
def test_each_pattern_is_brownest_in_its_own_compartment(compartment):
    levels = []
    for seed in range(20):
        canvas = Canvas(96, 0.5, np.random.default_rng(seed))
        cells = drawn_cells(np.zeros((96, 96)), 5, 28, canvas)
        dab = PAINTERS[compartment](cells, canvas)
        is_far_from_nuclei = ~ndimage.binary_dilation(cells.nucleus > 0)
        masks = cells.nucleus == 1, is_far_from_nuclei & (cells.depth > 2), abs(cells.depth) < 0.3
        if all(mask.any() for mask in masks):
            levels.append([dab[mask].mean() for mask in masks])
    assert [NUCLEAR, CYTOPLASMIC, MEMBRANOUS][np.mean(levels, 0).argmax()] == compartment


@pytest.mark.parametrize("mpp", [0.02, 0.5, 8])
def test_painting_drops_the_real_stain_and_works_at_any_scale(mpp):
    rng = np.random.default_rng(0)
    stained = np.asarray(draw_core(["Nucleus"], 384, 2, rng))[64:320, 64:320]
    assert dye_amounts(stained)[..., 1].max() > 1.5
    assert np.percentile(dye_amounts(paint(stained, (), mpp, rng))[..., 1], 99) < 0.6
    for pixels in (stained[:32, :32], np.full((64, 64, 3), 255, np.uint8)):
        assert all(paint(pixels, (NUCLEAR, CYTOPLASMIC), mpp, rng).shape == pixels.shape for _ in range(5))


def test_a_virtual_stain_is_one_label_or_any_of_several_or_none():
    lessons = VirtualStainSampler.from_known_locations(["Mitochondria", "nucleus", "Vesicles"], multi_label=False)
    assert dict(zip(lessons.patterns, lessons.targets.tolist(), strict=True)) == {
        (NUCLEAR,): [0, 1, 0],
        (CYTOPLASMIC,): [0.5, 0, 0.5],
        (MEMBRANOUS,): [0, 0, 0],
        (): [0, 0, 0],
    }
    assert VirtualStainSampler.from_known_locations(["Nucleus", "pattern B"], multi_label=False) is None


def test_one_stained_cell_among_many_decides():
    settings = ImageSettings(d_weight=0, weigh_by_stain=True, training_patch_size=64)
    patches = np.full((1, 256, 256, 3), 240, np.uint8)
    patches[0, 150:170, 80:100] = 110, 70, 40
    squares, weights = stained_squares(patches, settings)
    logits = torch.tensor([[5.0, -5] if square.min() < 200 else [-5, 5] for square in squares])
    assert Finding([], torch.zeros(2), logits, weights).scores(settings, 1)["d+p"][0] > 0.95


def test_a_honeycomb_of_membranes_tells_more_than_the_edge_of_a_brown_nest():
    honeycomb = np.full((64, 64, 3), (190, 160, 130), np.uint8)
    is_border = np.arange(64) % 16 < 3
    honeycomb[is_border[:, None] | is_border] = 110, 70, 40
    edge = np.full((64, 64, 3), 240, np.uint8)
    edge[:32] = 110, 70, 40
    of_honeycomb, of_edge = stain_weights(np.array([honeycomb, edge]))
    assert of_honeycomb > of_edge


def test_a_pattern_that_no_label_claims_does_not_fit():
    def fit(logits, virtual_stains=0.25, multi_label=False):
        settings = ImageSettings(virtual_stains=virtual_stains, multi_label=multi_label)
        return Finding([], torch.zeros(2), torch.tensor([logits]), None).fit(settings)

    for multi_label in (False, True):
        assert fit([-3.0, -5], multi_label=multi_label) < 0.1 < 0.9 < fit([3.0, -5], multi_label=multi_label)
    assert fit([-3.0, -5], virtual_stains=0) == 1


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_third_of_foreign_stain_is_too_much_only_for_a_model_of_single_locations(multi_label):
    finding = Finding([], None, torch.tensor([[9.0, -9], [9, -9], [-9, -9]]), None)
    assert finding.fits(ImageSettings(multi_label=multi_label)) == multi_label
