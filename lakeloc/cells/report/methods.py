"""What `lakeloc methods` says of a model of cells."""

from collections.abc import Iterator
from typing import Any

from lakeloc.cells.analysis.layout import COMPONENTS, GENES
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.store.records import (
    CORRECTIONS_NOTE,
    FALLBACK_NOTE,
    MALIGNANT_NOTE,
    QUALITY_NOTE,
    TISSUE_NOTE,
    CellCard,
    CellManifest,
)
from lakeloc.lake.models.stored import StoredModel
from lakeloc.results.comparisons import EXPRESSION
from lakeloc.results.methods import MethodsText
from lakeloc.results.predictions import Predictions

SCTRANSSORT = (
    "Jiao L et al. (2023). scTransSort: transformers for intelligent annotation of cell types by gene embeddings. "
    "Biomolecules 13:611."
)
CELLTYPIST = (
    "Domínguez Conde C et al. (2022). Cross-tissue immune cell analysis reveals tissue-specific features in humans. "
    "Science 376:eabl5197."
)
CELLXGENE = (
    "CZI Cell Science Program et al. (2025). CZ CELLxGENE Discover: a single-cell data platform for scalable "
    "exploration, analysis and modeling of aggregated data. Nucleic Acids Research 53:D886."
)
CELL_ONTOLOGY = (
    "Diehl AD et al. (2016). The Cell Ontology 2016: enhanced content, modularization, and ontology interoperability. "
    "Journal of Biomedical Semantics 7:44."
)
QUALITY_METHODS = {
    "Lun et al. 2019": (
        "Lun ATL et al. (2019). EmptyDrops: distinguishing cells from empty droplets in droplet-based single-cell RNA "
        "sequencing data. Genome Biology 20:63."
    ),
    "Germain et al. 2021": (
        "Germain P-L et al. (2021). Doublet identification in single-cell sequencing data using scDblFinder. "
        "F1000Research 10:979."
    ),
}
COPY_NUMBER_METHODS = [
    "Patel AP et al. (2014). Single-cell RNA-seq highlights intratumoral heterogeneity in primary glioblastoma. "
    "Science 344:1396.",
    "Gao R et al. (2021). Delineating copy number and clonal substructure in human tumors from single-cell "
    "transcriptomes. Nature Biotechnology 39:599.",
]
UMAP = (
    "McInnes L, Healy J, Melville J (2018). UMAP: Uniform Manifold Approximation and Projection for dimension "
    "reduction. arXiv:1802.03426."
)
LEIDEN = (
    "Traag VA, Waltman L, van Eck NJ (2019). From Louvain to Leiden: guaranteeing well-connected communities. "
    "Scientific Reports 9:5233."
)
PROPELLER = (
    "Phipson B et al. (2022). propeller: testing for differences in cell type proportions in single cell data. "
    "Bioinformatics 38:4720."
)


def methods(predictions: Predictions[CellManifest], model: StoredModel[CellCard]) -> MethodsText:
    """Returns the method's name, the sentences on how it was used, and the papers to cite."""
    card = model.card
    method, paper = _method_and_paper(card)
    citations = [paper, CELL_ONTOLOGY] if card.label_ids else [paper]
    if card.census or predictions.dataset.manifest.census:
        citations.append(CELLXGENE)
    on_quality = predictions.footer.notes.get(QUALITY_NOTE, "")
    citations += [citation for name, citation in QUALITY_METHODS.items() if name in on_quality]
    if MALIGNANT_NOTE in predictions.footer.notes:
        citations += COPY_NUMBER_METHODS
    on_map = _on_the_map(StudyMap(predictions))
    return MethodsText(
        method=method,
        sentences=[*_sentences(predictions, card), *on_map],
        citations=[*citations, *on_map.values()],
        describe_test=_describe_test,
        test_citations=[PROPELLER],
    )


def _method_and_paper(card: CellCard) -> tuple[str, str]:
    if card.imported_from:
        return "a CellTypist model (Domínguez Conde et al. 2022)", CELLTYPIST
    name = "scTransSort" if card.settings.depth else "a linear classifier derived from scTransSort"
    return f"{name} (Jiao et al. 2023)", SCTRANSSORT


def _sentences(predictions: Predictions[CellManifest], card: CellCard) -> Iterator[str]:
    footer = predictions.footer
    if card.census:
        yield f"Its training cells are from release {card.census.release} of the CELLxGENE Census (CZI 2025)."
    if of_cells := predictions.dataset.manifest.census:
        yield f"The labelled cells are from release {of_cells.release} of the CELLxGENE Census (CZI 2025)."
    if QUALITY_NOTE in footer.notes:
        yield footer.notes[QUALITY_NOTE]
    if footer.unknown_below:
        yield _rule_of_unknown(footer.unknown_below, card)
    n_found = footer.row.count("genes_found")
    yield f"At least {n_found:,} of the model's {len(card.genes):,} genes were measured in each file."
    yield from filter(None, map(footer.notes.get, (TISSUE_NOTE, FALLBACK_NOTE, MALIGNANT_NOTE)))
    if card.label_ids:
        yield "Types were mapped to the Cell Ontology (Diehl et al. 2016)."
    vote_by = predictions.options().get("vote_by")
    if vote_by:
        groups = "groups of similar cells" if vote_by == "auto" else f"the clusters in {vote_by}"
        yield f"Labels were also voted on within {groups}."
    if CORRECTIONS_NOTE in footer.notes:
        yield footer.notes[CORRECTIONS_NOTE]


def _on_the_map(study: StudyMap) -> dict[str, str]:
    """Returns a sentence with its citation for the map and for the clusters, where lakeloc has made them."""
    if not study.is_laid_out:
        return {}
    space = f"{COMPONENTS} principal components of the {GENES:,} most variable genes"
    citations = {}
    if not study.own_map:
        citations[f"The map of the cells is a UMAP (McInnes et al. 2018) of {space}."] = UMAP
    if not study.given_clusters:
        citations[f"Clusters were found by the Leiden algorithm (Traag et al. 2019) on {space}."] = LEIDEN
    return citations


def _rule_of_unknown(thresholds: list[float], card: CellCard) -> str:
    """States the rule that flagged the cells. Where types lie under others, it is not about the call's confidence."""
    limit = f"{min(thresholds):.2f}"
    if f"{max(thresholds):.2f}" != limit:
        limit = f"its file's threshold ({limit} to {max(thresholds):.2f}, by the genes that were measured)"
    if card.imported_from:
        return f"A cell counted as unknown if CellTypist's probability, which is not calibrated, was under {limit}."
    has_broader_types = card.tree.covers.sum() > len(card.labels)
    if not has_broader_types:
        return f"A cell counted as unknown if the calibrated confidence of its call was under {limit}."
    return (
        "A cell counted as unknown if no type, together with its subtypes, reached a calibrated probability "
        f"of {limit}; a cell that was sure of its broad type kept its call, however sure it was of the subtype."
    )


def _describe_test(job: dict[str, Any]) -> str:
    test = f"propeller (Phipson et al. 2022) on {job.get('transform', 'logit')}-transformed shares"
    if job.get("measure") == EXPRESSION:
        test = "edgeR (Chen et al. 2025; Pachter 2026) on each gene's summed counts in each"
    if job.get("level"):
        return f"{test} of the terms {' and '.join(job['level'])}"
    counted = {"broad_type": "broad", "cell_type": "uncorrected", "voted_type": "voted", "resolved_type": "resolved"}
    return f"{test} of the {counted.get(job.get('count', ''), 'final')} types"
