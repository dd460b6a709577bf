"""Whether a model suits a query: shared genes, species, and how many cells it does not know."""

import numpy as np

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.biology.species import common_name, nearest_species
from lakeloc.cells.store.records import CellCard
from lakeloc.errors import InputError, short_list
from lakeloc.lake.models.stored import StoredModel

FEW_GENES = 500
MOSTLY_UNKNOWN = 0.3


def match_genes(
    model: StoredModel[CellCard], query: str, genes: Genes, species: str | None, min_genes: int
) -> tuple[np.ndarray, list[str]]:
    """Returns each gene's position among the model's, or -1; and a warning if few are found.

    The count matters, not the share: a small panel can do well.
    """
    positions = model.card.positions_of(genes, species)
    n_found = count_found(positions)
    n_expected = len(model.card.genes)
    counted = f"{query} has {n_found:,} of the {n_expected:,} genes of {model}"
    if n_found < min(min_genes, n_expected):
        examples = f"Its genes: {short_list(genes.symbols[:3])}; the model's: {short_list(model.card.genes[:3])}."
        remedy = "Rename them with --set gene_map=TABLE"
        if not n_found:
            raise InputError(f"{counted}, no gene in common. {examples} {remedy}.")
        raise InputError(f"{counted}. {examples} {remedy}, or accept poor labels with --set min_genes={n_found}.")
    if n_found < min(FEW_GENES, n_expected):
        return positions, [f"{counted}. With fewer than {FEW_GENES}, labels are less reliable."]
    return positions, []


def count_found(positions: np.ndarray) -> int:
    """Counts the model's genes that some gene of the query is matched to."""
    return len(np.unique(positions[positions >= 0]))


def check_species(model: StoredModel[CellCard], query: str, species: str | None, allowed: bool) -> list[str]:
    """Warns of a query of another species than the model's, or refuses it unless that is allowed or the nearest."""
    if not species or model.card.species in (None, species):
        return []
    mismatch = f"{query} is {common_name(species)}, and {model} was trained on {model.card.species} cells"
    if not allowed and nearest_species(species) != model.card.species:
        raise InputError(f"{mismatch}. Choose another model, or add --set allow_other_species=true.")
    if model.card.has_orthologs_in(species):
        return [f"{mismatch}. Genes are matched through their orthologs."]
    return [f"{mismatch}. Genes are matched by name; a gene_map of orthologs does better."]


def check_unknown(model: StoredModel[CellCard], query: str, fraction: float) -> list[str]:
    """Warns if so many cells are unknown that the model is probably the wrong one."""
    found = f"{fraction:.0%} of the cells of {query} are of no type that {model} knows"
    return [f"{found}. The model may not fit this tissue."] if fraction >= MOSTLY_UNKNOWN else []
