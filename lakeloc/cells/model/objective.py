"""What scTransSort learns from: cells as another laboratory would have measured them, and cells of no known type."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.cells.model import noise
from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.model.settings import TINY, CellSettings
from lakeloc.contracts import Batch

THINNED_SHARE = 0.75
FILLED_SHARE = 0.5
SMALLEST_PANEL = 0.08
NOVEL_SHARE = 0.25
UNSURE_SHARE = 0.3
HOLD_OLD_TYPES = 0.5
NEW_TYPES_LEAD = 2
MARKERS_MOVED = 0.9
STRIPPED_ABOVE = 0.4, 0.8
OWN_PROGRAMMES = 0.6
PROGRAMME_SHARPNESS = 12  # about one sentinel in ten then carries the programme


def uniform_per_cell(values: Tensor) -> Tensor:
    """Draws a number between 0 and 1 for each cell, as a column."""
    return torch.rand(len(values), 1, device=values.device)


def as_counts(values: Tensor) -> Tensor:
    """Scales each cell so that its smallest value is 1, since that was once one count."""
    return values / values.masked_fill(values <= 0, torch.inf).amin(1, keepdim=True)


def perturb(counts: Tensor, measured: Tensor, soup: Tensor, settings: CellSettings) -> tuple[Tensor, Tensor]:
    """Adds ambient RNA and gene-wise bias, sequences less deeply, drops genes and narrows the panel."""
    if settings.ambient:
        counts = counts + settings.ambient * uniform_per_cell(counts) * counts.sum(1, keepdim=True) * soup
    if settings.jitter:
        counts = counts * torch.exp(settings.jitter * noise.normal(counts))
    if settings.thinning:
        depth = 10 ** (-settings.thinning * uniform_per_cell(counts))
        is_thinned = uniform_per_cell(counts) < THINNED_SHARE
        counts = torch.where(is_thinned, noise.poisson((counts * depth).clamp_max(1e7)), counts)
    if settings.gene_drop:
        counts = counts * (noise.uniform(counts) >= settings.gene_drop * uniform_per_cell(counts))
    if settings.panel_share:
        measured = measured * random_panels(counts, settings.panel_share, SMALLEST_PANEL)
    return counts * measured, measured


def weights_by_genes_kept(counts: Tensor, perturbed: Tensor) -> Tensor:
    """Returns the share of its genes that each cell still shows, scaled to a mean of 1.

    The emptiest cells are the hardest, and would set the weights: with CD3 hidden, any granzyme means an NK cell.
    """
    shown = counts.sign()
    kept = (shown * perturbed.sign()).sum(1) / shown.sum(1).clamp_min(1)
    return kept / kept.mean().clamp_min(TINY)


def random_panels(counts: Tensor, share_of_cells: float, smallest: float) -> Tensor:
    """Marks the genes that each cell keeps. That share of the cells keeps only some, down to the smallest share."""
    has_panel = uniform_per_cell(counts) < share_of_cells
    share_of_genes = torch.where(has_panel, smallest ** uniform_per_cell(counts), 1)
    return noise.uniform(counts) < share_of_genes


def with_all_genes(counts: Tensor, measured: Tensor, profiles: Tensor) -> tuple[Tensor, Tensor]:
    """Gives some cells of a panel the other genes too, drawn from their type's profile.

    A type that only a panel has would otherwise be told by the panel, and never be found among whole transcriptomes.
    """
    depth = counts.sum(1, keepdim=True) / (profiles * measured).sum(1, keepdim=True).clamp_min(TINY)
    added = (uniform_per_cell(counts) < FILLED_SHARE) & ~measured
    return counts + noise.poisson((profiles * depth * added).clamp_max(1e7)), measured | added


def specificity_of(profiles: Tensor, covers: Tensor) -> Tensor:
    """Returns types × genes: how much of a gene's level in a type the unrelated types lack, from 0 to 1."""
    unrelated = (~(covers | covers.T)).to(profiles.dtype)
    others = unrelated @ profiles / unrelated.sum(1, keepdim=True).clamp_min(1)
    return (1 - others / profiles.clamp_min(TINY)).clamp_min(0)


def with_markers_moved(counts: Tensor, specificity: Tensor) -> Tensor:
    """Moves most of each cell's markers to random genes."""
    moved = counts * specificity * (noise.uniform(counts) < MARKERS_MOVED)
    return counts - moved + moved[:, torch.randperm(counts.shape[1], device=counts.device)]


def without_markers(counts: Tensor, specificity: Tensor) -> Tensor:
    """Leaves each cell its housekeeping genes, which is how a cell of another tissue looks on a model's genes."""
    return counts * (specificity < torch.empty_like(counts[:, :1]).uniform_(*STRIPPED_ABOVE))


def simulate_novel_cells(counts: Tensor, specificity: Tensor, sentinels: Tensor, profiles: Tensor) -> Tensor:
    """Simulates cells of no known type: their markers are moved or removed, or sentinel genes are added."""
    unmarked = with_markers_moved(counts, specificity)
    stripped = without_markers(counts, specificity)

    # A missing neighbour's transcripts stray into a type's cells, so some programmes are the type's own sentinels.
    chance = noise.uniform(counts)
    is_own_programme = uniform_per_cell(counts) < OWN_PROGRAMMES
    programme = torch.where(is_own_programme, chance * profiles, chance**PROGRAMME_SHARPNESS)
    strength = 0.5 + 1.5 * uniform_per_cell(counts)
    overlaid = counts + F.normalize(programme * sentinels, p=1) * counts.sum(1, keepdim=True) * strength

    kind = uniform_per_cell(counts)
    not_overlaid = torch.where(kind < 2 / 3, unmarked, stripped)
    return torch.where((kind < 1 / 3) & sentinels.any(), overlaid, not_overlaid)


def cross_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    """Returns each cell's loss, where any of the outcomes that are marked as allowed is right."""
    return logits.logsumexp(-1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(-1)


def network_loss(network: ScTransSort, x: Tensor, loss_of: Callable[[Tensor, Tensor | slice], Tensor]) -> Tensor:
    """Returns the loss of a batch. `loss_of` takes the logits of all outcomes, and which of the cells those are of."""

    def loss(logits: Tensor, cells: Tensor | slice = slice(None)) -> Tensor:
        return loss_of(network.with_novel_logit(logits), cells)

    if not (network.linear and network.encoder and network.settings.head == "beside-linear"):
        return loss(network(x))

    # The linear path must stand alone, since sure cells see nothing else. The transformer corrects it, and
    # learns only from the cells of which it is least sure: the others would cost most of the step.
    linear = network.linear(x)
    n_unsure = math.ceil(len(x) * (UNSURE_SHARE if network.settings.sure_above <= 1 else 1))
    confidence = network.with_novel_logit(linear.detach()).softmax(1).amax(1)
    unsure = confidence.topk(n_unsure, largest=False).indices
    return loss(linear) + loss(linear.detach()[unsure] + network.correction(x[unsure]), unsure)


class CellObjective(nn.Module):
    """The augmentation and the loss with which a network learns from one reference, or a few."""

    soup: Tensor
    profiles: Tensor
    specificity: Tensor
    sentinels: Tensor
    allowed: Tensor
    untaught: Tensor
    replayed: Tensor
    is_new: Tensor
    """The new types, and the old ones that they stand for."""
    old_weight: Tensor
    old_bias: Tensor
    fills_panels = False

    def __init__(self, network: ScTransSort, profiles: Tensor, sentinels: Tensor, covers: Tensor | None = None) -> None:
        """`profiles` holds each type's mean share of each gene, and `covers` the types that each label allows."""
        super().__init__()
        self.network = network
        self.settings = network.settings
        if covers is None:
            covers = torch.eye(len(profiles), dtype=torch.bool)
        self.register_buffer("allowed", torch.block_diag(covers, torch.ones(1, 1, dtype=torch.bool)))
        self.register_buffer("profiles", profiles)
        self.register_buffer("sentinels", sentinels)
        self.register_buffer("soup", profiles.mean(0) / profiles.mean(0).sum())
        self.register_buffer("specificity", specificity_of(profiles, covers))

    @torch.no_grad()
    def augment(self, batch: Batch) -> Batch:
        """Turns a batch of stored cells into what `forward` takes. It needs none of the weights that training moves."""
        labels = batch["labels"]
        measured = batch["measured"]
        n_real = len(labels)
        counts = as_counts(densify(batch, n_real, len(self.soup)))
        if self.fills_panels:
            counts, measured = with_all_genes(counts, measured, self.profiles[labels])
        weights = torch.full_like(labels, 1 / n_real, dtype=torch.float32)

        if self.settings.novel_weight:
            n_novel = max(1, int(n_real * NOVEL_SHARE))
            types = labels[:n_novel]
            specificity = self.specificity[types]
            novel = simulate_novel_cells(counts[:n_novel], specificity, self.sentinels, self.profiles[types])
            counts = torch.cat([counts, novel])
            measured = torch.cat([measured, measured[:n_novel]])
            labels = F.pad(labels, (0, n_novel), value=len(self.specificity))
            weights = F.pad(weights, (0, n_novel), value=self.settings.novel_weight / n_novel)

        perturbed, measured = perturb(counts, measured, self.soup, self.settings)
        weights = weights * weights_by_genes_kept(counts, perturbed)
        return {"x": self.network.inputs(perturbed, measured), "labels": labels, "weights": weights}

    def remember(self, old: ScTransSort, n_old_types: int, untaught: Tensor, replayed: Tensor) -> None:
        """Makes fine-tuning hold the old logits as they were, on cells of the types that the new data lacks.

        `replayed` marks the types whose cells were made from those of another.
        """
        assert old.linear
        self.register_buffer("untaught", F.pad(untaught, (0, 1)))
        self.register_buffer("replayed", F.pad(replayed, (0, 1)))
        self.register_buffer("is_new", self.allowed[n_old_types:-1].any(0))
        self.register_buffer("old_weight", old.linear.weight.detach()[:n_old_types].clone())
        self.register_buffer("old_bias", old.linear.bias.detach()[:n_old_types].clone())

    def _drift(self, batch: Batch) -> Tensor:
        """Returns the penalty for moving the old logits.

        Cross-entropy alone would let a border move right up to the simulated cells, and past the real ones.
        """
        assert self.network.linear
        now = self.network.linear(batch["x"])[:, : len(self.old_bias)]
        moved = (now - F.linear(batch["x"], self.old_weight, self.old_bias)).square().sum(1)
        return HOLD_OLD_TYPES * moved @ (batch["weights"] * self.untaught[batch["labels"]])

    def forward(self, batch: Batch) -> Tensor:
        def loss_of(logits: Tensor, cells: Tensor | slice) -> Tensor:
            labels = batch["labels"][cells]
            if hasattr(self, "untaught"):  # a new type must lose clearly, since real cells lie nearer to it than these
                logits = logits + NEW_TYPES_LEAD * self.replayed[labels][:, None] * self.is_new
            return cross_entropy(logits, self.allowed[labels]) @ batch["weights"][cells]

        loss = network_loss(self.network, batch["x"], loss_of)
        return loss + self._drift(batch) if hasattr(self, "untaught") else loss
