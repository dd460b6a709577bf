"""What an atlas learns from: cells and mean profiles of many studies, each made to look like another study's cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from lakeloc.cells.model import noise
from lakeloc.cells.model.network import ScTransSort, densify
from lakeloc.cells.model.objective import (
    FILLED_SHARE,
    as_counts,
    cross_entropy,
    network_loss,
    random_panels,
    specificity_of,
    uniform_per_cell,
    with_markers_moved,
    without_markers,
)
from lakeloc.cells.model.settings import INPUT_LENGTH, TINY, CellSettings
from lakeloc.contracts import Batch

FOLDS = 3
SHALLOWEST = 80
DEEPEST = 6000
"""The range of a training cell's counts on the model's genes, before a panel takes some away."""
SMALLEST_PANEL = 0.015
PANEL_DEPTH = 3  # probes find more of a gene's transcripts than sequencing does
PANEL_JITTER = 0.3
SHARE_OF_THE_LEARNED = 0.8
SHARE_BIASED_BY_LENGTH = 0.35
POWERS_OF_LENGTH = (-0.4, 0.8)
"""A nucleus's counts rise with a gene's length to a power of about 0.7. A negative one makes a cell of a nucleus."""


class Scaled(nn.Module):
    """Weights as multiples of fixed scales, so that each one learns at its own pace."""

    scales: Tensor

    def __init__(self, scales: Tensor) -> None:
        super().__init__()
        self.register_buffer("scales", scales, persistent=False)

    def forward(self, multiples: Tensor) -> Tensor:
        return multiples * self.scales


class AtlasNetwork(ScTransSort):
    """scTransSort in training, with a linear path for each fold of the studies that never learns from that fold.

    What those paths get wrong in their own folds shows how far the network can be trusted on a new study.
    """

    def __init__(self, scales: Tensor, settings: CellSettings) -> None:
        """`scales` is types × genes: how fast each weight of the linear path may grow."""
        n_types, n_genes = scales.shape
        super().__init__(n_genes, n_types, settings)
        self.fold_paths = nn.Linear(n_genes, FOLDS * n_types)
        for path, of_path in ((self.linear, scales), (self.fold_paths, scales.repeat(FOLDS, 1))):
            assert path
            nn.init.zeros_(path.weight)
            parametrize.register_parametrization(path, "weight", Scaled(of_path))

    @torch.no_grad()
    def finish(self, profiles: Tensor) -> None:
        """Leaves a plain scTransSort, whose logits also hold a cell's correlation with each type's profile.

        A correlation is the weaker classifier. But it rests on all genes, so it errs on other cells of a new study.
        """
        assert self.linear
        del self.fold_paths
        parametrize.remove_parametrizations(self.linear, "weight")
        directions = self.inputs(profiles, torch.ones_like(profiles)) / INPUT_LENGTH
        self.linear.weight.mul_(SHARE_OF_THE_LEARNED).add_(directions - directions.mean(0))
        self.linear.bias.mul_(SHARE_OF_THE_LEARNED)

    def fold_logits(self, x: Tensor) -> Tensor:
        """Returns cells × folds × outcomes, of which the last is "none"."""
        return self.with_novel_logit(self.fold_paths(x).unflatten(1, (FOLDS, -1)))


def _scaled_to(profiles: Tensor, totals: Tensor, measured: Tensor) -> Tensor:
    """Scales each profile so that its measured genes add up to its total."""
    return profiles * (totals / (profiles * measured).sum(1, keepdim=True).clamp_min(TINY))


def _cell_losses(logits: Tensor, allowed: Tensor, outcomes: Tensor, preference: float) -> Tensor:
    """Returns each cell's loss. Any allowed type is right, but the very type of its label is right most of all.

    Without that preference, all the cells that are labelled coarsely drift to whichever finer type is ahead.
    """
    is_label = F.one_hot(outcomes, logits.shape[-1]).bool()
    return torch.lerp(cross_entropy(logits, allowed), cross_entropy(logits, is_label), preference)


class AtlasObjective(nn.Module):
    """The augmentation and the loss of an atlas. A batch's labels are groups: one type in one tissue of one study."""

    profiles: Tensor
    specificity: Tensor
    study_biases: Tensor
    log_lengths: Tensor
    type_of_group: Tensor
    fold_of_group: Tensor
    allowed: Tensor

    def __init__(self, network: AtlasNetwork, arrays: dict[str, Tensor], covers: Tensor) -> None:
        """`arrays` holds all the tensors above but the specificity."""
        super().__init__()
        self.network = network
        self.settings = network.settings
        for name, tensor in arrays.items():
            self.register_buffer(name, tensor)
        self.register_buffer("specificity", specificity_of(self.profiles, covers))

    @torch.no_grad()
    def augment(self, batch: Batch) -> Batch:
        """Turns a batch of stored rows into what `forward` takes. It needs none of the weights that training moves."""
        groups = batch["labels"]
        types = self.type_of_group[groups]
        counts = as_counts(densify(batch, len(groups), self.profiles.shape[1]))
        counts, measured = self._fill_panels(counts, batch["measured"], types)

        n_novel = int(len(groups) * self.settings.novel_weight)
        allowed = F.pad(self.allowed[groups], (0, 1))
        outcomes = types.clone()
        if n_novel:
            outcomes[:n_novel] = len(self.profiles)
            counts[:n_novel] = self._simulate_novel_cells(counts[:n_novel], types[:n_novel])
            allowed[:n_novel] = False
            allowed[:n_novel, -1] = True

        counts = self._add_neighbours(counts, measured)
        on_panel = random_panels(counts, self.settings.panel_share, SMALLEST_PANEL)
        has_panel = ~on_panel.all(1, keepdim=True)
        depth = SHALLOWEST * (DEEPEST / SHALLOWEST) ** uniform_per_cell(counts)
        depth = torch.where(has_panel, PANEL_DEPTH * depth, depth)
        thinning = (depth / counts.sum(1, keepdim=True).clamp_min(TINY)).clamp_max(1)
        measured = measured & on_panel
        rates = counts.mul_(self._gene_biases(counts, has_panel)).mul_(measured).mul_(thinning)

        x = self.network.inputs(noise.poisson(rates), measured)
        return {"x": x, "allowed": allowed, "outcomes": outcomes, "folds": self.fold_of_group[groups]}

    def _fill_panels(self, counts: Tensor, measured: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
        """Gives some rows the genes that their study lacks, or their type would be told by its list of genes."""
        added = (uniform_per_cell(counts) < FILLED_SHARE) & ~measured
        expected = _scaled_to(self.profiles[types], counts.sum(1, keepdim=True), measured)
        return counts.addcmul_(expected, added), measured | added

    def _simulate_novel_cells(self, counts: Tensor, types: Tensor) -> Tensor:
        """Simulates cells of no known type, by moving or removing their markers."""
        specificity = self.specificity[types]
        is_moved = uniform_per_cell(counts) < 0.5
        return torch.where(is_moved, with_markers_moved(counts, specificity), without_markers(counts, specificity))

    def _add_neighbours(self, counts: Tensor, measured: Tensor) -> Tensor:
        """Adds transcripts of two random types. A tissue's ambient RNA, and a section's, is of its few main types."""
        first, second = torch.randint(len(self.profiles), (2, len(counts)), device=counts.device)
        neighbours = self.profiles[first].add_(self.profiles[second], alpha=2 / 3)
        totals = self.settings.ambient * uniform_per_cell(counts) * counts.sum(1, keepdim=True)
        return counts.add_(_scaled_to(neighbours, totals, measured))

    def _gene_biases(self, counts: Tensor, has_panel: Tensor) -> Tensor:
        """Returns a factor for each gene of each cell: chance, a step between real studies' biases, and its length.

        Nuclei, plates and droplets differ in the same way for all their types, which chance alone would not teach.
        """
        spread = self.settings.jitter * (1 + uniform_per_cell(counts)) + PANEL_JITTER * has_panel
        logs = noise.normal(counts) * spread
        towards, away_from = torch.randint(len(self.study_biases), (2, len(counts)), device=counts.device)
        logs.addcmul_(self.study_biases[towards], uniform_per_cell(counts))
        logs.addcmul_(self.study_biases[away_from], uniform_per_cell(counts), value=-1)
        is_biased = uniform_per_cell(counts) < SHARE_BIASED_BY_LENGTH
        powers = torch.empty_like(spread).uniform_(*POWERS_OF_LENGTH) * is_biased
        return logs.addcmul_(powers, self.log_lengths).exp_()

    def forward(self, batch: Batch) -> Tensor:
        x = batch["x"]
        preference = self.settings.prefer_label

        def loss_of(logits: Tensor, cells: Tensor | slice) -> Tensor:
            return _cell_losses(logits, batch["allowed"][cells], batch["outcomes"][cells], preference).sum() / len(x)

        fold_logits = self.network.fold_logits(x)
        fold_losses = _cell_losses(fold_logits, batch["allowed"][:, None], batch["outcomes"][:, None], preference)
        is_other_fold = batch["folds"][:, None] != torch.arange(FOLDS, device=x.device)
        return network_loss(self.network, x, loss_of) + (fold_losses * is_other_fold).mean()
