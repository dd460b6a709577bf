"""Watching a training run's checkpoint."""

import io

import torch


def checkpoint_past(cli, step):
    """The checkpoint, if there is one from after that step."""
    for path in cli.lake.files("work"):
        if path.endswith("checkpoint.pt") and (content := cli.lake.read(path)):
            saved = torch.load(io.BytesIO(content))
            return saved["position"]["step"] > step and saved
    return None
