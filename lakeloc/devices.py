"""The fast path on a GPU, for both models. It imports only torch, so that it runs on a bare GPU machine."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from lakeloc.contracts import Arrays, Batch

_has_bf16: dict[str, bool] = {}
"""By the type of device. The compiler takes a dict's entry as a constant, and would look through a cached function."""


def why_no_gpu() -> str | None:
    """Returns the reason that torch cannot use the visible GPUs, as a clause for a message, or None if it can.

    torch lists cards that its wheel has no kernels for, so one kernel is tried on each kind of card.
    """
    with warnings.catch_warnings(action="ignore"):  # of an old driver or card, which is put more plainly here
        if not torch.cuda.is_available():
            return _why_none_is_found()

        card_of_kind = {torch.cuda.get_device_capability(card): card for card in range(torch.cuda.device_count())}
        for card in card_of_kind.values():
            try:
                torch.ones(1, device=f"cuda:{card}").add(1).item()
            except RuntimeError as error:
                name = torch.cuda.get_device_name(card)
                remedy = "install a torch that is built for it, or hide it with CUDA_VISIBLE_DEVICES"
                return f"this torch cannot run on the {name} ({_first_line(error)}); {remedy}"
    return None


def _why_none_is_found() -> str:
    if torch.backends.mps.is_available():
        return "lakeloc does not use Apple's GPUs"
    if torch.version.cuda:
        return f"this torch needs an NVIDIA GPU whose driver supports CUDA {torch.version.cuda}"
    return "this torch finds no GPU that it was built for"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def has_bf16(device: torch.device) -> bool:
    """Returns whether the device has bfloat16 natively. Emulated bfloat16 is slower than fp32."""
    if device.type not in _has_bf16:
        if device.type == "cuda":
            _has_bf16["cuda"] = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            _has_bf16[device.type] = torch.cpu._is_avx512_bf16_supported()
    return _has_bf16[device.type]


def mixed_precision(device: torch.device, *, wanted: bool = True) -> torch.autocast:
    """Returns a context that computes in bfloat16, if that is wanted and the device has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bf16(device))


@cache
def why_no_compiling(device: str) -> str | None:
    """Returns a warning if torch.compile does not work on the device, and else None.

    torch.compile needs compilers and Python's headers, and fails only at the first call. So it is tried once.
    """
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # torch, Triton and the compilers each have their own
        cause = _first_line(error)
        remedy = "Install a C and a C++ compiler and Python's headers."
        return f"torch.compile does not work ({cause}), so the model runs without it, and more slowly. {remedy}"
    return None


def compile_parts(module: torch.nn.Module, device: torch.device) -> None:
    """Compiles, in place, the submodules that set `worth_compiling`. Warns instead if compiling does not work."""
    parts = [part for part in module.modules() if getattr(part, "worth_compiling", False)]
    if not parts:
        return

    problem = why_no_compiling(device.type)
    if problem:
        warnings.warn(problem, stacklevel=1)
        return

    has_bf16(device)  # asked inside a compiled part, it would break the graph
    torch.compiler.reset()  # a class gets eight graphs in all, which earlier stages would else have used up
    for part in parts:
        part.compile()


def uncompiled() -> AbstractContextManager[object]:
    """Returns a context for work that is too short to repay graphs of its own."""
    is_compiler_loaded = "torch._dynamo" in sys.modules  # loading it takes seconds
    return torch.compiler.set_stance("force_eager") if is_compiler_loaded else nullcontext()


def accelerate(module: torch.nn.Module, device: torch.device) -> None:
    """Moves a module to the device. On a GPU, also tunes its convolutions and compiles it."""
    module.to(device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        compile_parts(module, device)


def _as_tensors(arrays: Arrays) -> Batch:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def on_device(arrays: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    """Yields each batch of arrays as tensors on the device.

    A GPU's copy comes from pinned memory on a stream of its own, beside the work queued for the batch before.
    """
    batches = (_as_tensors(batch) for batch in arrays)
    if device.type != "cuda":
        yield from batches
        return

    copy_stream = torch.cuda.Stream(device)
    main_stream = torch.cuda.current_stream(device)
    for batch in batches:
        with torch.cuda.stream(copy_stream):
            copied = {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in batch.items()}
        main_stream.wait_stream(copy_stream)
        for tensor in copied.values():
            tensor.record_stream(main_stream)
        yield copied


def train_step(objective: torch.nn.Module, optimiser: torch.optim.Optimizer, batch: Batch) -> torch.Tensor:
    """Takes one optimiser step on a batch, and returns its loss."""
    loss = objective(batch)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.detach()
