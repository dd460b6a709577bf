"""DeePSLoc's settings. The field defaults are the `default` preset."""

from dataclasses import dataclass, replace
from typing import Any, Literal

NUCLEAR = "Nuclear"
CYTOPLASMIC = "Cytoplasmic"
MEMBRANOUS = "Membranous"
CYTOPLASMIC_OR_MEMBRANOUS = "Cytoplasmic or membranous"
OPERATIONS_PER_PIXEL = 72_000  # of a ResNet-18
OPERATIONS_PER_TILE = 2.7e9  # of branch S's backbone
FRACTIONS = (
    "beta", "d_weight", "frozen_share", "measured_share", "rescanning", "s_weight", "squares_read", "virtual_stains",
    "view_share",
)  # fmt: skip
TILE_MPP = 0.55
TILE_SIDE = 126
TILES_TRIED = 24
TILES_READ = 6
N_MEASUREMENTS = 61  # of each tile, as `measure_patterns` returns them


@dataclass(frozen=True)
class ImageSettings:
    """The settings of a model of images: its network, how it reads an image, and how it is trained."""

    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    weights: str | None = None
    """A local file with the backbone's weights, in place of the hub's."""
    dropped_stages: int = 1
    """How many of the backbone's last stages are left out."""
    channels: int = 64
    branch_d: bool = True
    """Whether the model has branch D, beside P."""
    s_weight: float = 0.8
    """Branch S's share of the final answer. With 0 the model has no branch S, and with 1 it has no other."""
    measured_share: float = 0.3
    """The share of S's answer that comes from the measurements of the stain. The frozen features give the rest."""
    multi_label: bool | None = None
    """By default, whether any training image has several locations."""
    bf16: bool = True
    """Whether to compute in bfloat16, where the processor or GPU has it."""

    mpp: float | None = None
    """The microns a pixel that images are resampled to. By default, those of the training images, if they tell."""
    estimate_scale: bool = True
    """Whether a scale that is not known is estimated from the size of the nuclei."""
    normalise_stain: bool = True
    view_share: float = 2200 / 3000
    view_size: int = 256
    patch_size: int = 128
    """The side of a patch, which grows to `training_patch_size`, if that is larger."""
    patches: int = 40
    placement: Literal["stain", "activation", "random"] = "stain"
    tissue_mask: bool = True
    suppress_overlap: bool = True
    weigh_by_stain: bool = True
    """Whether P reads a patch in squares of `training_patch_size`, each of which counts as much as it is stained."""
    squares_read: float = 0.4
    """The fraction of those squares that P reads, from the most telling down."""
    d_weight: float = 0.1
    """Branch D's share of the answer of D and P."""
    clear_lead: float = 0
    """Unless Cytoplasmic or Membranous scores this many times as high as the other, the call names both with "or"."""

    training_patches: int = 48
    """How many places training draws its patches from; 0 for the same as `patches`."""
    training_patch_size: int = 64
    beta: float = 0.25
    learning_rate: float = 2e-3
    backbone_rate_scale: float = 1
    schedule: Literal["cosine", "thirds"] = "cosine"
    frozen_share: float = 0
    """The fraction of the backbone's weight tensors that training leaves alone, counted from the input."""
    frozen_norms: bool = False
    batch_size: int = 12
    """Branch D's batch size; P takes as many more as its training patches are smaller than `patch_size`."""
    epochs: int = 0
    """0 leaves the length of training to `d_steps` and `p_steps`, or if they are 0 too, to the number of images."""
    d_steps: int = 0
    p_steps: int = 0
    s_tiles: int = 0
    """How many tiles branch S learns from; 0 leaves that to the number of images."""
    rotation: float = 0
    stain_shift: float = 0.3
    zoom: float = 0.15
    rescanning: float = 0.3
    """The fraction of training pictures that get another scanner's contrast, focus and compression."""
    virtual_stains: float = 0.2
    """The fraction of the patches of P and the tiles of S whose real stain is replaced by a painted one."""
    virtual_locations: tuple[str, ...] = ()
    """Locations that the model has even if no training image does. It learns them from virtual stains."""
    checkpoint_seconds: float = 60

    @property
    def branches(self) -> tuple[str, ...]:
        """The names of the branches that the model has."""
        has = {"d": self.branch_d and self.s_weight < 1, "p": self.s_weight < 1, "s": self.s_weight > 0}
        return tuple(name for name in has if has[name])

    def for_tiles(self) -> "ImageSettings":
        """Returns the settings whose patches are branch S's tiles. Those have one size and scale in every model."""
        size = {"mpp": TILE_MPP, "patch_size": TILE_SIDE, "training_patch_size": TILE_SIDE}
        number = {"patches": TILES_TRIED, "training_patches": 16, "squares_read": TILES_READ / TILES_TRIED}
        place = {"branch_d": False, "view_share": 1, "view_size": 256, "placement": "stain"}
        switches = dict.fromkeys(["normalise_stain", "tissue_mask", "suppress_overlap", "weigh_by_stain"], True)
        changes: dict[str, Any] = {**size, **number, **place, **switches}
        return replace(self, **changes)

    @property
    def operations_per_image(self) -> float:
        """About how many floating-point operations all branches take for an image."""
        of_patches = self.patches * self.patch_size**2 * (self.squares_read if self.weigh_by_stain else 1)
        of_branch = {
            "d": OPERATIONS_PER_PIXEL * self.view_size**2,
            "p": OPERATIONS_PER_PIXEL * of_patches,
            "s": OPERATIONS_PER_TILE * TILES_READ,
        }
        return sum(of_branch[name] for name in self.branches)

    def __post_init__(self) -> None:
        """Refuses settings that are out of range."""
        negative = [name for name, value in vars(self).items() if isinstance(value, int | float) and value < 0]
        if negative:
            raise ValueError(f"{negative[0]} must not be negative")
        if max(getattr(self, name) for name in FRACTIONS) > 1 or not (self.view_share and self.squares_read):
            raise ValueError(f"{', '.join(FRACTIONS)} are fractions, up to 1")
        if self.virtual_locations and not self.virtual_stains:
            raise ValueError("virtual_locations needs virtual_stains")
        if self.placement == "activation" and "d" not in self.branches:
            raise ValueError("placement by activation needs branch_d")
        if not all(32 <= size <= 256 for size in (self.training_patch_size, self.patch_size)) or self.view_size < 32:
            raise ValueError("training_patch_size and patch_size must be 32 to 256, and view_size 32 or more")
        object.__setattr__(self, "patch_size", max(self.patch_size, self.training_patch_size))
        if self.batch_size < 4 or not self.patches or not self.channels:
            raise ValueError("batch_size must be 4 or more, to hold two pairs, and patches and channels 1 or more")


AS_PUBLISHED = {"normalise_stain": False, "placement": "activation", "zoom": 0, "d_weight": 0.5}
FOR_ONE_LABORATORY = {"estimate_scale": False, "weigh_by_stain": False, "rescanning": 0, "virtual_stains": 0}
WITHOUT_S = {"s_weight": 0, "measured_share": 0}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "tiny": {
        "backbone": "test_resnet", "pretrained": False, "dropped_stages": 0, "channels": 32, "bf16": False,
        "view_size": 192, "patch_size": 96, "patches": 4, "training_patches": 0, "training_patch_size": 96,
        "learning_rate": 5e-3, "stain_shift": 0.1, "zoom": 0, "d_steps": 20, "p_steps": 20,
        "d_weight": 0.25, "rotation": 15, **FOR_ONE_LABORATORY, **WITHOUT_S,
    },
    "paper": {
        "dropped_stages": 0, "view_size": 512, "tissue_mask": False, "suppress_overlap": False, "training_patches": 0,
        "training_patch_size": 256, "learning_rate": 1e-4, "schedule": "thirds", "batch_size": 32, "epochs": 300,
        "patch_size": 256, "patches": 10, "channels": 256, "rotation": 15, "stain_shift": 0,
        **AS_PUBLISHED, **FOR_ONE_LABORATORY, **WITHOUT_S,
    },
    "frozen": {
        "s_weight": 1, "measured_share": 0.7, "mpp": TILE_MPP, "virtual_stains": 0.65, "zoom": 0.35, "rescanning": 0.6,
    },
}  # fmt: skip
SHAPE = ("backbone", "dropped_stages", "channels", "branch_d", "normalise_stain")
"""The settings that fine-tuning cannot change."""
