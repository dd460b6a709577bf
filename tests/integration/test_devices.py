"""Which device a job gets. No GPU is at hand, so the cards are fakes."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from lakeloc.cells.model import settings as of_cells
from lakeloc.devices import why_no_gpu
from lakeloc.engine import loop
from lakeloc.engine.choosing import on_cpus_if_small
from lakeloc.engine.executor import cpu_count
from lakeloc.images.model import settings as of_images
from lakeloc.images.training.stage import training_operations
from lakeloc.lake.models.stored import StoredModel
from lakeloc.spec import Job


class Ended(BaseException):
    pass


@pytest.fixture
def gpu_machine():
    """A machine with a driver, on which a job ends as soon as it looks at the cards."""
    with (
        patch("lakeloc.engine.local._has_gpu_driver", return_value=True),
        patch("lakeloc.engine.local.usable_gpu_count", side_effect=Ended),
    ):
        yield


def test_small_jobs_never_look_at_the_gpus(cli, pancreas, gpu_machine):
    reference = Path(pancreas.root).with_name("reference.h5ad")
    cli("train", reference, "--model=m", "--preset=tiny", "--set=settings.steps=10")
    assert StoredModel.open(cli.lake, "m").card.trained_on == "1 CPU worker(s)"
    cli("annotate", "reference", "--model=human-pancreas")

    with pytest.raises(Ended):
        cli("train", "reference", "--model=large", "--preset=paper")
    with pytest.raises(Ended):
        cli("annotate", "reference", "--model=m", "--device=gpu", "--force")
    with patch("lakeloc.engine.choosing.OPERATIONS_WORTH_A_GPU", 1), pytest.raises(Ended):
        cli("annotate", "reference", "--model=m", "--force")


def test_only_a_large_network_or_many_rows_are_worth_a_gpu():
    def takes_a_gpu(operations):
        return on_cpus_if_small(Job(kind="train"), operations).device == "auto"

    linear, transformer, paper = (
        of_cells.CellSettings(**of_cells.PRESETS[name]) for name in ("default", "transformer", "paper")
    )
    assert not takes_a_gpu(10**9 * linear.operations_per_cell + linear.training_operations(10**9))
    assert not takes_a_gpu(700 * transformer.operations_per_cell + transformer.training_operations(700))
    assert takes_a_gpu(10**6 * transformer.operations_per_cell) and takes_a_gpu(paper.training_operations(700))

    usual, tiny = (of_images.ImageSettings(**of_images.PRESETS[name]) for name in ("default", "tiny"))
    assert not takes_a_gpu(100 * usual.operations_per_image) and takes_a_gpu(10_000 * usual.operations_per_image)
    assert not takes_a_gpu(training_operations(tiny, 100)) and takes_a_gpu(training_operations(usual, 100))


def test_a_card_that_torch_lists_and_has_no_kernel_for_is_named():
    cards = [("A100", (8, 0)), ("Tesla V100", (7, 0))]

    def ones(size, device):
        if device == "cuda:1":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging")
        return torch.zeros(size)

    listing = {
        "is_available": lambda: True,
        "device_count": lambda: len(cards),
        "get_device_name": lambda card: cards[card][0],
        "get_device_capability": lambda card: cards[card][1],
    }
    with patch.multiple(torch.cuda, **listing), patch.object(torch, "ones", ones):
        assert "Tesla V100 (CUDA error: no kernel image is available for execution on the device);" in why_no_gpu()
        cards.pop()
        assert why_no_gpu() is None


def test_a_checkpoint_of_fewer_workers_resumes_at_the_same_share_of_the_epochs(cli, pancreas):
    reference = Path(pancreas.root).with_name("reference.h5ad")
    train = "train", reference, "--model=m", "--set=settings.steps=20", "--set=settings.checkpoint_seconds=0"
    save = loop._save_checkpoint

    def as_if_the_stage_were_four_times_as_long(run, network, position):
        if position.step == 15:
            save(run, network, replace(position, step=60, steps=4 * position.steps))
            raise Ended

    with patch.object(loop, "_save_checkpoint", as_if_the_stage_were_four_times_as_long), pytest.raises(Ended):
        cli(*train)
    with patch.object(loop, "train_step", wraps=loop.train_step) as step:
        assert "Resuming from the checkpoint" in cli(*train).err
    assert step.call_count == 5


def test_a_containers_quota_limits_the_cores():
    with patch("loky.backend.context._cpu_count_cgroup", return_value=1):
        assert cpu_count() == 1
