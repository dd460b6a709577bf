"""What each virtual stain teaches a model: which of its labels the pattern is, or that it is none of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lakeloc.images.ingest.options import SHIPPED_MAPS
from lakeloc.images.model.objective import POSSIBLE_TARGET
from lakeloc.images.model.settings import CYTOPLASMIC, CYTOPLASMIC_OR_MEMBRANOUS, MEMBRANOUS, NUCLEAR
from lakeloc.images.training.virtual.stains import PAINTERS, Pattern
from lakeloc.tabular.sheets import read_map

FREQUENCIES: dict[Pattern, float] = {
    (NUCLEAR,): 4,
    (CYTOPLASMIC,): 4,
    (MEMBRANOUS,): 9,
    (NUCLEAR, CYTOPLASMIC): 2,
    (CYTOPLASMIC, MEMBRANOUS): 1,
    (): 1,
}


def _compartments_by_label() -> dict[str, set[str]]:
    """Returns the compartments of each location that lakeloc knows, by its name in lower case."""
    compartments = read_map(SHIPPED_MAPS["compartments"]) | {name: name for name in PAINTERS}
    known = {label.casefold(): {each} for label, each in compartments.items() if each in PAINTERS}
    return known | {CYTOPLASMIC_OR_MEMBRANOUS.casefold(): {CYTOPLASMIC, MEMBRANOUS}}


@dataclass(frozen=True)
class VirtualStainSampler:
    """The virtual stains that a model is shown, and their targets."""

    patterns: list[Pattern]
    targets: np.ndarray
    """Patterns × labels."""

    @classmethod
    def from_known_locations(cls, labels: Sequence[str], multi_label: bool) -> Self | None:
        """Returns the sampler for these labels, or None if one is unknown, since it might look like any pattern."""
        known = _compartments_by_label()
        if any(label.casefold() not in known for label in labels):
            return None

        def target_of(compartment: str) -> np.ndarray:
            lies_there = np.array([compartment in known[label.casefold()] for label in labels])
            return lies_there * (1 if lies_there.sum() == 1 else POSSIBLE_TARGET)

        patterns = [pattern for pattern in FREQUENCIES if multi_label or len(pattern) < 2]
        targets = [np.max([np.zeros(len(labels)), *map(target_of, pattern)], 0) for pattern in patterns]
        return cls(patterns, np.array(targets, np.float32))

    def draw(self, n_patches: float, rng: np.random.Generator) -> tuple[list[Pattern], np.ndarray]:
        """Draws the patterns of about so many patches in pairs, and returns them with their targets."""
        frequencies = np.array([FREQUENCIES[pattern] for pattern in self.patterns])
        drawn = rng.choice(len(frequencies), int(n_patches / 2), p=frequencies / frequencies.sum()).repeat(2)
        return [self.patterns[number] for number in drawn], self.targets[drawn]
