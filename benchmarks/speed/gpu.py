"""Both models on a GPU, in their usual and their `paper` presets: the fast path beside fp32 eager, and against the CPU.

    python -m benchmarks.speed.gpu [--small]

It needs only torch, timm and numpy. `--small` shrinks the presets' sizes, and also runs without a GPU.
"""

import copy
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.common import markdown
from lakeloc.cells.model import settings as cell_settings
from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.model.objective import CellObjective
from lakeloc.cells.model.optimiser import make_optimiser
from lakeloc.devices import accelerate, on_device, train_step
from lakeloc.images.model import settings as image_settings
from lakeloc.images.model.network import Branch
from lakeloc.images.model.objective import BranchObjective, PairMaker
from lakeloc.images.model.stain_branch import tile_features

SMALL = "--small" in sys.argv
WARM_UP, STEPS = (1, 2) if SMALL else (5, 30)
N_GENES = 512 if SMALL else 20_000
SHARE_EXPRESSED = 0.1
N_LABELS = 6
LARGEST_DIFFERENCE = 0.03
CPU = torch.device("cpu")


class Cells:
    name = "scTransSort, cells/s"
    presets = ("transformer", "paper")

    def __init__(self, preset, fast):
        smaller = {"width": 48, "depth": 1, "batch_size": 8} if SMALL else {}
        self.settings = replace(cell_settings.CellSettings(**cell_settings.PRESETS[preset]), bf16=fast, **smaller)
        self.n_genes = min(self.settings.genes or N_GENES, N_GENES)
        self.network = ScTransSort(self.n_genes, N_LABELS, self.settings)
        no_sentinels = torch.zeros(self.n_genes, dtype=torch.bool)
        self.objective = CellObjective(self.network, torch.ones(N_LABELS, self.n_genes), no_sentinels)
        self.sizes = {"train": self.settings.batch_size, "predict": 16 if SMALL else 512}

    def optimiser(self):
        return make_optimiser(self.objective, self.settings)

    def prepare(self, batch):
        return self.objective.augment(batch)

    def batch(self, size, rng):
        n_expressed = round(SHARE_EXPRESSED * self.n_genes)
        genes = np.stack([rng.choice(self.n_genes, n_expressed, replace=False) for _ in range(size)])
        return {
            "positions": (genes + self.n_genes * np.arange(size)[:, None]).ravel(),
            "values": rng.geometric(0.4, genes.size).astype(np.float32),
            "labels": rng.integers(N_LABELS, size=size),
            "measured": np.ones((size, self.n_genes), bool),
        }

    def for_inference(self, fast):
        return self.network.eval()

    def predict(self, network, batch):
        return network.probabilities(densify(batch, *batch["measured"].shape), batch["measured"])


class Images:
    name = "DeePSLoc, patches/s"
    presets = ("default", "paper")

    def __init__(self, preset, fast):
        smaller = {"patch_size": 64, "training_patch_size": 64, "batch_size": 4} if SMALL else {}
        self.settings = replace(image_settings.ImageSettings(**image_settings.PRESETS[preset]), bf16=fast, **smaller)
        self.network = Branch(N_LABELS, self.settings)
        self.objective = BranchObjective(self.network, PairMaker(self.network.n_features), False)
        self.sizes = {"train": self.settings.batch_size, "predict": 8 if SMALL else 160}
        if not fast:
            self.network.to(memory_format=torch.contiguous_format)
            self.network.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def optimiser(self):
        return self.objective.optimiser()

    def prepare(self, batch):
        return batch

    def batch(self, size, rng):
        pixels = rng.integers(256, size=(size, self.settings.patch_size, self.settings.patch_size, 3), dtype=np.uint8)
        return {"pixels": pixels, "targets": np.eye(N_LABELS, dtype=np.float32)[np.arange(size) % N_LABELS]}

    def for_inference(self, fast):
        if fast:
            self.network.fuse()
        return self.network.eval()

    def predict(self, network, batch):
        return network(batch["pixels"]).logits.softmax(1)


def copies(batches, device, fast):
    return (
        on_device(batches, device)
        if fast
        else ({name: torch.from_numpy(array).to(device) for name, array in batch.items()} for batch in batches)
    )


def throughput(step, batch, size, device, fast):
    for number, moved in enumerate(copies([batch] * (WARM_UP + STEPS), device, fast)):
        if number == WARM_UP:
            torch.get_device_module(device).synchronize()
            started = time.perf_counter()
        step(moved)
    torch.get_device_module(device).synchronize()
    return size * STEPS / (time.perf_counter() - started)


def measure(family, preset, device, fast):
    """Rows a second in training and in prediction, and how far the probabilities are from the CPU's in fp32."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = fast
    rng = np.random.default_rng(0)
    model = family(preset, fast)
    place = accelerate if fast else lambda module, device: module.to(device)
    fresh = copy.deepcopy(model)
    reference = family(preset, False)
    reference.network.load_state_dict(model.network.state_dict())
    with sdpa_kernel([SDPBackend.MATH, *[SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION] * fast]):
        place(model.objective, device)
        optimiser, size = model.optimiser(), model.sizes["train"]
        training = throughput(
            lambda batch: train_step(model.objective, optimiser, model.prepare(batch)),
            model.batch(size, rng),
            size,
            device,
            fast,
        )
        place(network := fresh.for_inference(fast), device)
        with torch.inference_mode():
            batch = model.batch(size := model.sizes["predict"], rng)
            prediction = throughput(lambda batch: model.predict(network, batch), batch, size, device, fast)
            few = [model.batch(8, rng)]
            found = model.predict(network, next(copies(few, device, fast))).cpu()
            expected = model.predict(reference.for_inference(False), next(copies(few, CPU, False)))
    return training, prediction, float((found - expected).abs().max())


def compare(family, preset, device):
    """Yields the table's two rows for one preset, and exits if its results are not the CPU's."""
    *eager, eager_difference = measure(family, preset, device, fast=False)
    *fast, fast_difference = measure(family, preset, device, fast=True)
    difference = max(eager_difference, fast_difference)
    if difference > LARGEST_DIFFERENCE:
        sys.exit(f"{family.name}, {preset}: probabilities differ from the CPU's by {difference:.3f}.")
    for step, slow, quick in zip(("train", "predict"), eager, fast, strict=True):
        yield [family.name, preset, step, *speeds(slow, quick), f"{fast_difference:.4f}" if step == "predict" else ""]


def compare_branch_s(device):
    """Returns the row of branch S, whose backbone is never trained. The difference is relative to the features."""
    size = 2 if SMALL else 256
    side = image_settings.TILE_SIDE
    rng = np.random.default_rng(0)
    tiles = {
        "pixels": rng.integers(256, size=(size, side, side, 3), dtype=np.uint8),
        "dab": rng.random((size, side, side), np.float32),
        "measurements": np.zeros((size, 0), np.float32),
    }
    slow, quick = (throughput(partial(tile_features, bf16=fast), tiles, size, device, fast) for fast in (False, True))

    few = [{name: array[:8] for name, array in tiles.items()}]
    found = tile_features(next(copies(few, device, True)), bf16=True).cpu()
    expected = tile_features(next(copies(few, CPU, False)), bf16=False)
    difference = float(((found - expected).norm(dim=1) / expected.norm(dim=1)).max())
    if difference > LARGEST_DIFFERENCE:
        sys.exit(f"Branch S: features differ from the CPU's by {difference:.1%}.")
    return ["Branch S, tiles/s", "frozen", "predict", *speeds(slow, quick), f"{difference:.4f}"]


def speeds(slow, quick):
    return f"{slow:,.0f}", f"{quick:,.0f}", f"{quick / slow:.1f}"


def main():
    if not (SMALL or torch.cuda.is_available()):
        sys.exit("torch finds no GPU. --small checks the benchmark itself on the CPU.")
    device = torch.device("cuda") if torch.cuda.is_available() else CPU
    rows = [row for family in (Cells, Images) for preset in family.presets for row in compare(family, preset, device)]
    rows.append(compare_branch_s(device))
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", f"with torch {torch.__version__}\n")
    header = ["model", "preset", "step", "fp32 eager", "fast path", "gain", "largest difference from the CPU"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
