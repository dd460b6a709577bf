"""Derives branch S's frozen backbone: the first blocks of DINOv2-small, with their matrices in eight bits.

python scripts/make_dinov2.py

DINOv2 is by Oquab et al. (2023), copyright Meta Platforms, under the Apache License 2.0.
"""

import timm
import torch
from safetensors.torch import save_file

from lakeloc.images.model.stain_branch import BACKBONE_FILE, STEP, untrained_backbone

SOURCE = "vit_small_patch14_dinov2.lvd142m"  # timm's names for the weights of facebook/dinov2-small

backbone = untrained_backbone()
pretrained = timm.create_model(SOURCE, pretrained=True, img_size=backbone.patch_embed.img_size).state_dict()

stored = {}
for name in backbone.state_dict():
    weight = pretrained[name].contiguous()
    if weight.ndim == 2:
        stored[name + STEP] = weight.abs().amax(1, keepdim=True) / 127
        weight = (weight / stored[name + STEP]).round().to(torch.int8)
    stored[name] = weight
save_file(stored, BACKBONE_FILE, {"source": "facebook/dinov2-small", "licence": "Apache-2.0"})
