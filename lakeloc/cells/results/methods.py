"""What `lakeloc methods` says of a model of cells."""

from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.lake.models import StoredModel
from lakeloc.results.predictions import Predictions

CITATIONS = [
    "Jiao L et al. (2023). scTransSort: transformers for intelligent annotation of cell types by gene embeddings. "
    "Biomolecules 13:611.",
    "Diehl AD et al. (2016). The Cell Ontology 2016: enhanced content, modularization, and ontology interoperability. "
    "Journal of Biomedical Semantics 7:44.",
]


def methods(predictions: Predictions[CellManifest], model: StoredModel[CellCard]) -> tuple[str, str, list[str]]:
    card, footer, vote_by = model.card, predictions.footer, predictions.options().get("vote_by")
    shape = "scTransSort" if card.settings.depth else "a linear classifier derived from scTransSort"
    sentences = [f"At least {footer.row.genes_found:,} of its {len(card.genes):,} genes were measured in each file."]
    if footer.unknown_below:
        limits = dict.fromkeys(f"{limit:.2f}" for limit in (min(footer.unknown_below), max(footer.unknown_below)))
        sentences.append(f"Cells with a calibrated confidence under {' to '.join(limits)} counted as unknown.")
    if card.label_ids:
        sentences.append("Types were mapped to the Cell Ontology (Diehl et al. 2016).")
    if vote_by:
        groups = "groups of similar cells" if vote_by == "auto" else f"the clusters in {vote_by}"
        sentences.append(f"Labels were also voted on within {groups}.")
    return f"{shape} (Jiao et al. 2023)", " ".join(sentences), CITATIONS[: 2 if card.label_ids else 1]
