"""Backbones, frozen and tuned, on a short schedule. The held-out tissues stay unread.

python -m benchmarks.backbones
"""

import re
import tempfile
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from benchmarks.common import markdown, publish
from benchmarks.images import HELD_OUT, accuracy, ingest, manifest, records
from benchmarks.training import PLAIN_IMAGES, trained
from lakeloc.lake.root import Lake

SHORT = PLAIN_IMAGES | {"d_steps": 10, "p_steps": 60}
FROZEN = {"frozen_share": 1, "frozen_norms": True}
TIMM_NAMES = {
    "embeddings.cls_token": "cls_token", "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj", "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj", r"layer_scale(\d).lambda1": r"ls\1.gamma", "^layernorm": "norm",
}  # fmt: skip


def dinov2_for_timm(path):
    """Its makers' own file, under the names that timm gives the weights."""
    weights = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    del weights["embeddings.mask_token"]
    for name in [name for name in weights if ".query." in name]:
        each = [weights.pop(name.replace("query", role)) for role in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(each)
    for old, new in TIMM_NAMES.items():
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    save_file(weights, path)
    return str(path)


def inner_trials(lake, trials):
    """Trains on one of the three remaining tissues. Yields P's accuracy on the other two, and the CPU seconds."""
    cores = manifest().query(f"tissue not in {HELD_OUT}")
    ingest(lake, "inner", cores[cores["tissue"] == "Uterus"])
    images = records(held := cores[cores["tissue"] != "Uterus"])
    for settings in trials:
        started = time.process_time()
        model, _ = trained(Lake.at(lake), "inner", settings=settings, test_fraction=0, validation_fraction=0)
        training, started = time.process_time() - started, time.process_time()
        yield accuracy(model, images, held["locations"])["p"], training, (time.process_time() - started) / len(held)


def main(folder):
    dinov2 = {"backbone": "vit_small_patch14_dinov2.lvd142m", "weights": dinov2_for_timm(folder / "dinov2.safetensors")}
    backbones = {
        "ResNet-18": {},
        "ResNet-50": {"backbone": "resnet50.a1_in1k"},
        "DINOv2 small": dinov2 | {"backbone_rate_scale": 0.02},
    }
    trials = {
        (name, how): SHORT | own | more
        for name, own in backbones.items()
        for how, more in (("frozen", FROZEN), ("tuned", {}))
    }
    rows = []
    for title, (score, training, each) in zip(trials, inner_trials(folder / "lake", trials.values()), strict=True):
        rows.append([*title, f"{score:.2f}", f"{training:.0f}", f"{each:.2f}"])
        print(*rows[-1], flush=True)
    publish("backbones", markdown(["", "", "accuracy of P", "CPU seconds to train", "for an image"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
