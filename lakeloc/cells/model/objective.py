"""What scTransSort learns from: cells as another laboratory would have measured them, and cells of no known type."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.cells.model import noise
from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.model.settings import TINY, CellSettings
from lakeloc.contracts import Batch

THINNED_SHARE, FILLED_SHARE = 0.75, 0.5
SMALLEST_PANEL = 0.08
NOVEL_SHARE = 0.25
UNSURE_SHARE = 0.3
HOLD_OLD_TYPES = 0.5
MARKERS_MOVED = 0.9
STRIPPED_ABOVE = 0.4, 0.8
OWN_PROGRAMMES = 0.6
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
        counts = counts * torch.exp(settings.jitter * noise.normal(counts))
    if settings.thinning:
        depth = 10 ** (-settings.thinning * _each_cell(counts))
        counts = torch.where(_each_cell(counts) < THINNED_SHARE, noise.poisson((counts * depth).clamp_max(1e7)), counts)
    if settings.gene_drop:
        counts = counts * (noise.uniform(counts) >= settings.gene_drop * _each_cell(counts))
    if settings.panel_share:
        kept = torch.where(_each_cell(counts) < settings.panel_share, SMALLEST_PANEL ** _each_cell(counts), 1)
        measured = measured * (noise.uniform(counts) < kept)
    return counts * measured, measured


def with_all_genes(counts: Tensor, measured: Tensor, profiles: Tensor) -> tuple[Tensor, Tensor]:
    """Some cells of a panel get the other genes too, drawn from their type's profile.

    A type that only a panel has would otherwise be told by the panel, and never be found among whole transcriptomes.
    """
    depth = counts.sum(1, keepdim=True) / (profiles * measured).sum(1, keepdim=True).clamp_min(TINY)
    added = (_each_cell(counts) < FILLED_SHARE) & ~measured
    return counts + noise.poisson((profiles * depth * added).clamp_max(1e7)), measured | added


def cells_of_no_type(counts: Tensor, specificity: Tensor, sentinels: Tensor, profiles: Tensor) -> Tensor:
    """A third each: markers moved to random genes, markers gone, and markers kept under a programme of sentinels."""
    moved = counts * specificity * (noise.uniform(counts) < MARKERS_MOVED)
    unmarked = counts - moved + moved[:, torch.randperm(counts.shape[1], device=counts.device)]
    # Another tissue's cell shows little but housekeeping on the model's genes, which could pass for a quiet type.
    stripped = counts * (specificity < torch.empty_like(counts[:, :1]).uniform_(*STRIPPED_ABOVE))
    # A missing neighbour's transcripts stray into a type's cells, so some programmes are the type's own sentinels.
    chance = noise.uniform(counts)
    programme = torch.where(_each_cell(counts) < OWN_PROGRAMMES, chance * profiles, chance**PROGRAMME_SHARPNESS)
    overlaid = counts + F.normalize(programme * sentinels, p=1) * counts.sum(1, keepdim=True) * (
        0.5 + 1.5 * _each_cell(counts)
    )
    kind = _each_cell(counts)
    return torch.where((kind < 1 / 3) & sentinels.any(), overlaid, torch.where(kind < 2 / 3, unmarked, stripped))


class CellObjective(nn.Module):
    soup: Tensor
    profiles: Tensor
    specificity: Tensor
    sentinels: Tensor
    allowed: Tensor
    untaught: Tensor
    old_weight: Tensor
    old_bias: Tensor
    fills_panels = False

    def __init__(self, network: ScTransSort, profiles: Tensor, sentinels: Tensor, covers: Tensor | None = None) -> None:
        """`profiles` holds each type's mean share of each gene, and `covers` the types that each label allows."""
        super().__init__()
        self.network, self.settings = network, network.settings
        covers = torch.eye(len(profiles), dtype=torch.bool) if covers is None else covers
        unrelated = (~(covers | covers.T)).to(profiles.dtype)
        others = unrelated @ profiles / unrelated.sum(1, keepdim=True).clamp_min(1)
        self.register_buffer("allowed", torch.block_diag(covers, torch.ones(1, 1, dtype=torch.bool)))
        self.register_buffer("profiles", profiles)
        self.register_buffer("sentinels", sentinels)
        self.register_buffer("soup", profiles.mean(0) / profiles.mean(0).sum())
        self.register_buffer("specificity", (1 - others / profiles.clamp_min(TINY)).clamp_min(0))

    @torch.no_grad()
    def augment(self, batch: Batch) -> Batch:
        """What `forward` takes. It needs none of the weights that training moves."""
        labels, measured = batch["labels"], batch["measured"]
        n_real = len(labels)
        counts = as_counts(densify(batch, n_real, len(self.soup)))
        if self.fills_panels:
            counts, measured = with_all_genes(counts, measured, self.profiles[labels])
        weights = torch.full_like(labels, 1 / n_real, dtype=torch.float32)
        if self.settings.novel_weight:
            n_novel = max(1, int(n_real * NOVEL_SHARE))
            own = labels[:n_novel]
            novel = cells_of_no_type(counts[:n_novel], self.specificity[own], self.sentinels, self.profiles[own])
            counts = torch.cat([counts, novel])
            measured = torch.cat([measured, measured[:n_novel]])
            labels = F.pad(labels, (0, n_novel), value=len(self.specificity))
            weights = F.pad(weights, (0, n_novel), value=self.settings.novel_weight / n_novel)
        x = self.network.inputs(*perturb(counts, measured, self.soup, self.settings))
        return {"x": x, "labels": labels, "weights": weights}

    def remember(self, old: ScTransSort, n_old_types: int, untaught: Tensor) -> None:
        """For fine-tuning: the old logits are held as they were, on cells of the types that the new data lacks."""
        assert old.linear
        self.register_buffer("untaught", F.pad(untaught, (0, 1)))
        self.register_buffer("old_weight", old.linear.weight.detach()[:n_old_types].clone())
        self.register_buffer("old_bias", old.linear.bias.detach()[:n_old_types].clone())

    def _drift(self, batch: Batch) -> Tensor:
        """Cross-entropy alone would let a border move right up to the simulated cells, and past the real ones."""
        assert self.network.linear
        now = self.network.linear(batch["x"])[:, : len(self.old_bias)]
        moved = (now - F.linear(batch["x"], self.old_weight, self.old_bias)).square().sum(1)
        return HOLD_OLD_TYPES * moved @ (batch["weights"] * self.untaught[batch["labels"]])

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy, where a coarse label is met by any of the types under it."""
        logits = self.network.with_none(logits)
        return logits.logsumexp(1) - logits.masked_fill(~self.allowed[labels], -torch.inf).logsumexp(1)

    def forward(self, batch: Batch) -> Tensor:
        return self._loss(batch) + self._drift(batch) if hasattr(self, "untaught") else self._loss(batch)

    def _loss(self, batch: Batch) -> Tensor:
        x, network = batch["x"], self.network

        def loss(logits: Tensor, cells: Tensor | slice = slice(None)) -> Tensor:
            return self.losses(logits, batch["labels"][cells]) @ batch["weights"][cells]

        if not (network.linear and network.encoder and self.settings.head == "beside-linear"):
            return loss(network(x))
        # The linear path must stand alone, since sure cells see nothing else. The transformer corrects it, and
        # learns only from the cells of which it is least sure: the others would cost most of the step.
        linear = network.linear(x)
        n_unsure = math.ceil(len(x) * (UNSURE_SHARE if self.settings.sure_above <= 1 else 1))
        unsure = network.with_none(linear.detach()).softmax(1).amax(1).topk(n_unsure, largest=False).indices
        return loss(linear) + loss(linear.detach()[unsure] + network.correction(x[unsure]), unsure)
