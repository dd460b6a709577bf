"""What scTransSort learns from: cells as another laboratory would have measured them, and cells of no known type."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.cells.model.network import TINY, ScTransSort, densify
from lakeloc.cells.model.settings import CellSettings
from lakeloc.contracts import Batch

THINNED_SHARE = 0.75
SMALLEST_PANEL = 0.08
NOVEL_SHARE = 0.25
MARKERS_MOVED = 0.9
STRIPPED_ABOVE = 0.4, 0.8
PROGRAMME_SHARPNESS = 12  # about one sentinel in ten then carries the programme


def _each_cell(values: Tensor) -> Tensor:
    return torch.rand(len(values), 1, device=values.device)


def as_counts(values: Tensor) -> Tensor:
    """Whatever the scale, a cell's smallest value was once one count."""
    return values / values.masked_fill(values <= 0, torch.inf).amin(1, keepdim=True)


def perturb(counts: Tensor, measured: Tensor, soup: Tensor, settings: CellSettings) -> tuple[Tensor, Tensor]:
    """Adds ambient RNA and gene-wise bias, sequences less deeply, drops genes and narrows the panel."""
    if settings.ambient:
        counts = counts + settings.ambient * _each_cell(counts) * counts.sum(1, keepdim=True) * soup
    if settings.jitter:
        counts = counts * torch.exp(settings.jitter * torch.randn_like(counts))
    if settings.thinning:
        depth = 10 ** (-settings.thinning * _each_cell(counts))
        counts = torch.where(_each_cell(counts) < THINNED_SHARE, torch.poisson((counts * depth).clamp_max(1e7)), counts)
    if settings.gene_drop:
        counts = counts * (torch.rand_like(counts) >= settings.gene_drop * _each_cell(counts))
    if settings.panel_share:
        kept = torch.where(_each_cell(counts) < settings.panel_share, SMALLEST_PANEL ** _each_cell(counts), 1)
        measured = measured * (torch.rand_like(counts) < kept)
    return counts * measured, measured


def cells_of_no_type(counts: Tensor, specificity: Tensor, sentinels: Tensor) -> Tensor:
    """A third each: markers moved to random genes, markers gone, and markers kept under a programme of sentinels."""
    moved = counts * specificity * (torch.rand_like(counts) < MARKERS_MOVED)
    unmarked = counts - moved + moved[:, torch.randperm(counts.shape[1], device=counts.device)]
    # Another tissue's cell shows little but housekeeping on the model's genes, which could pass for a quiet type.
    stripped = counts * (specificity < torch.empty_like(counts[:, :1]).uniform_(*STRIPPED_ABOVE))
    programme = F.normalize(torch.rand_like(counts) ** PROGRAMME_SHARPNESS * sentinels, p=1)
    overlaid = counts + programme * counts.sum(1, keepdim=True) * (0.5 + 1.5 * _each_cell(counts))
    kind = _each_cell(counts)
    return torch.where((kind < 1 / 3) & sentinels.any(), overlaid, torch.where(kind < 2 / 3, unmarked, stripped))


class CellObjective(nn.Module):
    soup: Tensor
    specificity: Tensor
    sentinels: Tensor

    def __init__(self, network: ScTransSort, profiles: Tensor, sentinels: Tensor) -> None:
        """`profiles` holds each type's mean share of each gene."""
        super().__init__()
        self.network, self.settings = network, network.settings
        others = (profiles.sum(0) - profiles) / (len(profiles) - 1)
        self.register_buffer("sentinels", sentinels)
        self.register_buffer("soup", profiles.mean(0) / profiles.mean(0).sum())
        self.register_buffer("specificity", (1 - others / profiles.clamp_min(TINY)).clamp_min(0))

    def forward(self, batch: Batch) -> Tensor:
        labels, measured, network = batch["labels"], batch["measured"], self.network
        n_real = len(labels)
        counts = as_counts(densify(batch, n_real, len(self.soup)))
        weights = torch.full_like(labels, 1 / n_real, dtype=torch.float32)
        if self.settings.novel_weight:
            n_novel = max(1, int(n_real * NOVEL_SHARE))
            novel = cells_of_no_type(counts[:n_novel], self.specificity[labels[:n_novel]], self.sentinels)
            counts = torch.cat([counts, novel])
            measured = torch.cat([measured, measured[:n_novel]])
            labels = F.pad(labels, (0, n_novel), value=len(self.specificity))
            weights = F.pad(weights, (0, n_novel), value=self.settings.novel_weight / n_novel)
        x = network.inputs(*perturb(counts, measured, self.soup, self.settings))

        def loss(logits: Tensor) -> Tensor:
            return F.cross_entropy(network.with_none(logits), labels, reduction="none") @ weights

        if network.linear and network.encoder and self.settings.head == "beside-linear":
            # The linear path must stand alone, since sure cells see nothing else; the transformer corrects it.
            linear = network.linear(x)
            return loss(linear) + loss(linear.detach() + network.correction(x))
        return loss(network(x))


def make_optimiser(network: nn.Module, settings: CellSettings) -> torch.optim.Optimizer:
    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    vectors = [weight for weight in network.parameters() if weight.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9, fused=True)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)
