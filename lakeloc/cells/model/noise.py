"""Random numbers for augmentation. Drawn afresh for each gene of each cell, they would take a third of a CPU's step."""

from functools import lru_cache

import torch
from torch import Tensor

SMALLEST_BANK = 1 << 20


@lru_cache(4)
def _random_bank(distribution: str, size: int) -> Tensor:
    return getattr(torch.empty(size), distribution)(generator=torch.Generator().manual_seed(0))


def _random_like(values: Tensor, distribution: str) -> Tensor:
    """Returns random numbers in the shape of `values`. On a CPU they are shared, so do not write to them."""
    if values.is_cuda:
        return getattr(torch.empty_like(values), distribution)()
    size = max(SMALLEST_BANK, 4 << values.numel().bit_length())
    start = int(torch.randint(size - values.numel(), ()))
    return _random_bank(distribution, size)[start : start + values.numel()].view(values.shape)


def uniform(like: Tensor) -> Tensor:
    return _random_like(like, "uniform_")


def normal(like: Tensor) -> Tensor:
    return _random_like(like, "normal_")


def poisson(rates: Tensor) -> Tensor:
    """Draws Poisson counts. Most are 0, so only those whose first event comes in time are drawn."""
    if rates.is_cuda:
        return torch.poisson(rates)
    left = (rates - _random_like(rates, "exponential_")).ravel()
    seen = (left > 0).nonzero()[:, 0]
    return torch.zeros_like(left).index_copy_(0, seen, 1 + torch.poisson(left[seen])).view(rates.shape)
