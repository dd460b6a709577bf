"""scTransSort (Jiao et al. 2023): a transformer over patches of genes, with a linear path beside it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lakeloc.cells.model.settings import INPUT_LENGTH, NO_SUCH_TYPE, TINY, CellSettings
from lakeloc.devices import mixed_precision


class Block(nn.Module):
    """One block of the transformer: attention, and then a small network on each token."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, n_wanted: int | None) -> Tensor:
        """Returns only the first `n_wanted` tokens: after the last block, nothing but the class token is read."""
        projected = self.qkv(self.attention_norm(tokens))
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query[:, :, :n_wanted], key, value)
        tokens = tokens[:, :n_wanted] + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens))


class SquarePatches(nn.Module):
    """The paper's tokens: the genes are folded into a square, whose patches share one embedding."""

    def __init__(self, n_genes: int, patch_size: int, width: int) -> None:
        super().__init__()
        self.side = patch_size * math.ceil(math.sqrt(n_genes) / patch_size)
        self.n_tokens = (self.side // patch_size) ** 2
        self.embed = nn.Conv2d(1, width, patch_size, stride=patch_size)

    def forward(self, x: Tensor) -> Tensor:
        square = F.pad(x, (0, self.side**2 - x.shape[1])).view(-1, 1, self.side, self.side)
        return self.embed(square).flatten(2).transpose(1, 2)


class GeneRuns(nn.Module):
    """Tokens from runs of genes. A place in a run is another gene in each run, so each has its own embedding."""

    def __init__(self, n_genes: int, patch_size: int, width: int) -> None:
        super().__init__()
        self.n_tokens = math.ceil(n_genes / patch_size**2)
        self.weight = nn.Parameter(torch.randn(self.n_tokens, patch_size**2, width) * 0.02)

    def forward(self, x: Tensor) -> Tensor:
        runs = F.pad(x, (0, self.weight.shape[:2].numel() - x.shape[1])).unflatten(1, self.weight.shape[:2])
        return torch.bmm(runs.transpose(0, 1), self.weight).transpose(0, 1)


class Encoder(nn.Module):
    """The transformer, which sums up a cell's tokens in its class token."""

    worth_compiling = True

    def __init__(self, n_genes: int, settings: CellSettings) -> None:
        super().__init__()
        width = settings.width
        self.patches = (SquarePatches if settings.square else GeneRuns)(n_genes, settings.patch_size, width)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, self.patches.n_tokens + 1, width) * 0.02)
        self.blocks = nn.ModuleList(Block(width, settings.heads) for _ in range(settings.depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.cat([self.class_token.expand(len(x), -1, -1), self.patches(x)], 1) + self.positions
        for depth, block in enumerate(self.blocks, start=1):
            tokens = block(tokens, 1 if depth == len(self.blocks) else None)
        return self.norm(tokens[:, 0])


class ScTransSort(nn.Module):
    """The network of cells: a linear path, a transformer, or the sum of both."""

    centre: Tensor
    """The pattern that all types have in common."""
    gene_weights: Tensor | None

    def __init__(self, n_genes: int, n_types: int, settings: CellSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("centre", torch.zeros(n_genes))
        self.register_buffer("gene_weights", torch.ones(n_genes) if settings.gene_weighting else None)
        self.encoder = Encoder(n_genes, settings) if settings.depth else None
        # The released program's head, one layer on the class token joined with the input, is the sum of these two.
        self.linear = nn.Linear(n_genes, n_types) if settings.head != "mlp" else None
        width = settings.width
        hidden = [nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU()]
        if settings.head != "mlp":
            hidden = []
        self.head = nn.Sequential(*hidden, nn.Linear(width, n_types)) if settings.depth else None

    def inputs(self, values: Tensor, measured: Tensor) -> Tensor:
        """Normalises linear expression of any scale. `measured` marks the genes that the assay could have seen."""
        if self.settings.inputs == "log":
            return torch.log1p(1e4 * values / values.sum(1, keepdim=True).clamp_min(TINY))
        # What all types have in common, over the measured genes, is taken out; the rest gets a fixed length.
        common = F.normalize(self.centre * measured, dim=-1)
        root = (values + TINY).rsqrt_().mul_(values)  # several times as fast as torch's sqrt on mostly zeros
        if self.gene_weights is not None:
            root.mul_(self.gene_weights)
        rest = root.addcmul_((root * common).sum(1, keepdim=True), common, value=-1)
        return rest.mul_(INPUT_LENGTH / rest.norm(dim=1, keepdim=True).clamp_min(TINY))

    def set_centre(self, profiles: Tensor) -> None:
        """Takes the common pattern from types × genes of each type's mean share of each gene."""
        self.centre.copy_(profiles.sqrt().mean(0))
        if self.gene_weights is not None:
            self.centre.mul_(self.gene_weights)

    def correction(self, x: Tensor) -> Tensor:
        """Returns the transformer's logits."""
        assert self.encoder and self.head
        with mixed_precision(x.device, wanted=self.settings.bf16 and x.is_cuda):
            return self.head(self.encoder(x)).float()

    def forward(self, x: Tensor) -> Tensor:
        if self.linear is None:
            return self.correction(x)
        return self.linear(x) + self.correction(x) if self.encoder else self.linear(x)

    def with_novel_logit(self, logits: Tensor) -> Tensor:
        """Appends a logit that is fixed at zero, and stands for a type that the reference lacks."""
        return F.pad(logits, (0, 1), value=0 if self.settings.novel_weight else NO_SUCH_TYPE)

    def cascade(self, x: Tensor) -> Tensor:
        """Returns the logits for annotation: the transformer is asked only where the linear path is unsure."""
        if not (self.linear and self.encoder and self.settings.head == "beside-linear"):
            return self(x)
        logits = self.linear(x)
        unsure = (self.with_novel_logit(logits).softmax(1).amax(1) < self.settings.sure_above).nonzero()[:, 0]
        return logits.index_add_(0, unsure, self.correction(x[unsure])) if len(unsure) else logits

    def probabilities(self, values: Tensor, measured: Tensor, temperature: float = 1) -> Tensor:
        """Returns cells × types. What a cell's probabilities lack of 1 is the probability of none of them."""
        return (self.with_novel_logit(self.cascade(self.inputs(values, measured))) / temperature).softmax(1)[:, :-1]


def densify(batch: dict[str, Tensor], n_cells: int, n_genes: int) -> Tensor:
    """Makes cells × genes on the device, from a batch's `positions` in the flat matrix and its `values`."""
    flat = torch.zeros(n_cells * n_genes, device=batch["values"].device)
    return flat.index_add_(0, batch["positions"], batch["values"]).view(n_cells, n_genes)
