"""scTransSort's settings. The field defaults are the `default` preset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

INPUT_LENGTH = 16
TINY = 1e-12
USUAL_GENES = 20_000
USUAL_EPOCHS = 30
FRACTIONS = ("ambient", "gene_drop", "panel_share", "warmup", "balance", "prefer_label", "subtype_above")
NO_SUCH_TYPE = -1e4
"""The logit of an unknown type, in a model that was taught none."""


@dataclass(frozen=True)
class CellSettings:
    """The shape of the network, how it is trained, and how its cells are augmented."""

    genes: int = 2048
    """How many marker genes the model reads; 0 for all genes."""
    sentinel_share: float = 0.125
    """Of those, the share that is chosen not as markers, but to show when a cell is of no known type."""
    shuffle_genes: bool = False
    inputs: Literal["root", "log"] = "root"
    gene_weighting: float = 0
    """Each gene is divided by its highest level in any type to this power, so that weak markers are heard too."""
    patch_size: int = 16
    square: bool = False
    """Fold the genes into a square and embed its patches alike, or else give each run of genes its own embedding."""
    width: int = 64
    depth: int = 0
    """Blocks of the transformer. 0 leaves the linear path alone."""
    heads: int = 4
    head: Literal["beside-linear", "mlp", "released"] = "beside-linear"
    sure_above: float = 0.99
    """Cells of which the linear path is this sure skip the transformer."""
    bf16: bool = True
    """On a GPU that has it."""

    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 5e-3
    final_learning_rate: float = 1e-5
    warmup: float = 0.15
    weight_decay: float = 0.05
    batch_size: int = 64
    steps: int = 0
    """0 takes `epochs`, or if that is 0 too, a number that grows with the number of types."""
    epochs: int = 0
    balance: float = 0.5
    """A type is drawn in proportion to its size to the power of 1 - balance."""

    ambient: float = 0.15
    jitter: float = 0.4
    thinning: float = 1.7
    gene_drop: float = 0.3
    panel_share: float = 0.5
    novel_weight: float = 0.3

    across_studies: bool = False
    """Train an atlas: every study counts alike, names go only as fine as two studies attest, and tissues are known."""
    prefer_label: float = 0.3
    """In an atlas: how far a cell with a broad label is taught that very label, and not just any type under it."""
    subtype_above: float = 0.7
    """In an atlas: a call goes down to a subtype that holds this share of its parent's probability."""
    species: Literal["", "human", "mouse"] = ""
    """The species whose genes an atlas reads. The default is that of most of its rows."""

    cells_in_memory: int = 40_000
    min_cells: int = 3
    checkpoint_seconds: float = 60

    @property
    def has_both_paths(self) -> bool:
        """Whether a transformer corrects a linear path that can also stand alone."""
        return bool(self.depth) and self.head == "beside-linear"

    @property
    def operations_per_cell(self) -> float:
        """About how many floating-point operations the transformer takes for a cell. The linear path's are too few."""
        genes_in_a_token = self.patch_size**2 if self.square else self.patch_size
        n_tokens = (self.genes or USUAL_GENES) / genes_in_a_token
        return 24 * self.depth * n_tokens * self.width**2

    def training_operations(self, n_cells: int) -> float:
        """Returns about how many it takes to train on so many cells. With its gradients, a cell costs three times."""
        n_drawn = self.steps * self.batch_size or (self.epochs or USUAL_EPOCHS) * n_cells
        return 3 * n_drawn * self.operations_per_cell

    def __post_init__(self) -> None:
        negative = [name for name, value in vars(self).items() if isinstance(value, int | float) and value < 0]
        if negative:
            raise ValueError(f"{negative[0]} must not be negative")
        if not all((self.patch_size, self.width, self.heads, self.batch_size, self.cells_in_memory)):
            raise ValueError("patch_size, width, heads, batch_size and cells_in_memory must be 1 or more")
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if not self.depth and self.head != "beside-linear":
            raise ValueError(f"the head {self.head} needs a depth of 1 or more")
        if self.across_studies and self.head != "beside-linear":
            raise ValueError("across_studies needs the head beside-linear")
        if max(getattr(self, name) for name in FRACTIONS) > 1:
            raise ValueError(f"{', '.join(FRACTIONS)} are fractions, up to 1")
        if self.subtype_above < 0.5:
            raise ValueError("subtype_above must be 0.5 or more, or two subtypes could both hold it")


NO_AUGMENTATION = dict.fromkeys(("ambient", "jitter", "thinning", "gene_drop", "panel_share", "novel_weight"), 0)
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "transformer": {"depth": 2},
    "atlas": {
        "across_studies": True, "genes": 8192, "gene_weighting": 0.25, "batch_size": 128, "learning_rate": 3e-3,
        "warmup": 0.1, "ambient": 0.25, "panel_share": 0.55, "novel_weight": 0.1,
    },
    "tiny": {"genes": 512, "patch_size": 8, "width": 16, "depth": 1, "heads": 2, "steps": 120, "learning_rate": 2e-2},
    "paper": {
        "genes": 0, "inputs": "log", "square": True, "width": 768, "depth": 12, "heads": 12, "head": "mlp",
        "optimiser": "sgd", "learning_rate": 1e-3, "warmup": 0, "weight_decay": 1e-4, "epochs": 50, "balance": 0,
        **NO_AUGMENTATION,
    },
}  # fmt: skip
SHAPE = ("inputs", "gene_weighting", "patch_size", "square", "width", "depth", "heads", "head")
"""The settings that fine-tuning cannot change."""
TRANSFORMER_SETTINGS = ("patch_size", "square", "width", "heads", "head", "sure_above")
"""Setting any of these asks for a transformer."""


def implied_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a depth if one of the transformer's settings is given, since that would otherwise change nothing."""
    asks_for_transformer = any(key.replace("-", "_") in TRANSFORMER_SETTINGS for key in given)
    return PRESETS["transformer"] if asks_for_transformer else {}
