"""The fast path on a GPU, for both models. It imports only torch, so that it runs on a bare GPU machine."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from lakeloc.contracts import Arrays, Batch, Optimiser


def usable_gpus() -> int:
    with warnings.catch_warnings(action="ignore"):  # of an old driver, which `why_no_gpu` puts more plainly
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_no_gpu() -> str:
    if torch.backends.mps.is_available():
        return "lakeloc does not use Apple's GPUs"
    if torch.version.cuda:
        return f"this torch needs an NVIDIA GPU whose driver supports CUDA {torch.version.cuda}"
    return "this torch finds no GPU that it was built for"


def has_bf16(device: torch.device) -> bool:
    """Natively: emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, *, wanted: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bf16(device))


@cache
def why_no_compiling(device: str) -> str | None:
    """torch.compile needs compilers and Python's headers, and fails only at the first call. So it is tried once."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # torch, Triton and the compilers each have their own
        cause = str(error).strip().partition("\n")[0][:200]
        remedy = "Install a C and a C++ compiler and Python's headers."
        return f"torch.compile does not work ({cause}), so the model runs without it, and more slowly. {remedy}"
    return None


def compile_parts(module: torch.nn.Module, device: torch.device) -> None:
    """In place, those that ask for it."""
    parts = [part for part in module.modules() if getattr(part, "worth_compiling", False)]
    if parts and (problem := why_no_compiling(device.type)):
        warnings.warn(problem, stacklevel=1)
        return
    for part in parts:
        part.compile()


def accelerate(module: torch.nn.Module, device: torch.device) -> None:
    module.to(device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        compile_parts(module, device)


def on_device(arrays: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    """Copies batches from pinned memory on a stream of their own, beside the work queued for the batch before."""
    batches = ({name: torch.from_numpy(array) for name, array in batch.items()} for batch in arrays)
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


def train_step(objective: torch.nn.Module, optimiser: Optimiser, batch: Batch) -> torch.Tensor:
    loss = objective(batch)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.detach()
