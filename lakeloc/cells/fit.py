"""Whether a model fits a query: shared genes, species, and how many cells it does not know."""

from lakeloc.contracts import InputError, some
from lakeloc.lake.models import StoredModel

FEW_GENES = 500
MOSTLY_UNKNOWN = 0.3


def check_overlap(model: StoredModel, query: str, found: int, examples: list[str], min_genes: int) -> list[str]:
    """The count matters, not the share: a panel with a tenth of a large model's genes can do well."""
    expected = len(model.card["genes"])
    counted = f"{query} has {found:,} of the {expected:,} genes of {model}"
    if found < min(min_genes, expected):
        override = f", or accept poor labels with --set min_genes={found}" if found else ""
        raise InputError(
            f"{counted}{', no gene in common' if not found else ''}. Its genes: {some(examples[:3])}; the model's: "
            f"{some(model.card['genes'][:3])}. Rename them with --set gene_map=TABLE{override}."
        )
    return (
        [f"{counted}. With fewer than {FEW_GENES}, labels are less reliable."]
        if found < min(FEW_GENES, expected)
        else []
    )


def check_species(model: StoredModel, query: str, species: str | None, allowed: bool) -> list[str]:
    trained_on = model.card["species"]
    if not species or not trained_on or species == trained_on:
        return []
    mismatch = f"{query} is {species}, and {model} was trained on {trained_on} cells"
    if not allowed:
        raise InputError(f"{mismatch}. Choose another model, or set allow_other_species: true.")
    return [f"{mismatch}. Genes are matched by name; a gene_map of orthologs does better."]


def check_unknown(model: StoredModel, query: str, fraction: float) -> list[str]:
    if fraction < MOSTLY_UNKNOWN:
        return []
    return [
        f"{fraction:.0%} of the cells of {query} are of no type that {model} knows. The model may not fit this tissue."
    ]
