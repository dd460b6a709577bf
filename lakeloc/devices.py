"""The fast path on a GPU, for both models. It imports only torch, so that it runs on a bare GPU machine."""

import shutil
from collections.abc import Iterable, Iterator

import torch

from lakeloc.contracts import Batch


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the GPU has it natively."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def accelerate(module: torch.nn.Module, device: torch.device) -> None:
    """Moves a module to the device and, on a GPU, compiles it in place."""
    module.to(device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        if shutil.which("cc"):  # Triton builds its launchers with the C compiler
            module.compile()


def on_device(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Copies batches from pinned memory on a stream of their own, beside the work queued for the batch before."""
    if device.type != "cuda":
        yield from batches
        return
    copier, main = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for batch in batches:
        with torch.cuda.stream(copier):
            copied = {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in batch.items()}
        main.wait_stream(copier)
        for tensor in copied.values():
            tensor.record_stream(main)
        yield copied


def train_step(
    objective: torch.nn.Module, optimiser: torch.optim.Optimizer, batch: Batch, device: torch.device
) -> torch.Tensor:
    with mixed_precision(device):
        loss = objective(batch)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.detach()
