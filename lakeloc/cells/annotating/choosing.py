"""`--model auto`: which of the ready-made models, or of the lake's models of the Census, fits some cells.

The whole-body model is the answer, unless the cells give positive evidence for a model of one tissue.
"""

from collections.abc import Sequence

import numpy as np

from lakeloc import console
from lakeloc.cells.annotating.finding_tissue import KnownTissues
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.sampling import SampledCells, sample_dataset
from lakeloc.cells.annotating.survey import Survey
from lakeloc.cells.annotating.tissue import Tissues, occurrences_of
from lakeloc.cells.biology.species import common_name, nearest_species
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.cells.taxonomy.lineages import HEMATOPOIETIC_CELL, are_kin, is_kind_of
from lakeloc.cells.taxonomy.tree import Calls
from lakeloc.errors import InputError
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.tabular.sheets import read_map

BLOOD = "blood"
FEWEST_GENES = 50
MOST_CELLS_LACKING = 0.03
"""The share of the cells that may be of types which a tissue's model does not have."""
MOST_MORE_UNKNOWN = 0.15
REMEDY = "Name a model with --model; `lakeloc models` lists them."


def best_model_for_dataset(
    dataset: Dataset[CellManifest],
    is_wanted: np.ndarray,
    options: CellAnnotateOptions,
    models: Sequence[StoredModel[CellCard]],
) -> tuple[StoredModel[CellCard], str]:
    """Returns the model that fits the wanted rows of a stored dataset best, and the reason."""
    lake = dataset.lake
    known = KnownTissues.of_dataset(dataset, is_wanted, options)
    gene_map = read_map(lake.resolve(options.gene_map)) if options.gene_map else {}
    sample = sample_dataset(dataset, is_wanted, gene_map, options.quality)
    return best_model(sample, models, known.table, known.tissues, str(dataset))


def best_model(
    sample: Sequence[SampledCells],
    models: Sequence[StoredModel[CellCard]],
    table: TissueTable,
    known: Tissues,
    query: str,
) -> tuple[StoredModel[CellCard], str]:
    """Returns the model that fits a sample best, and a sentence that says why. `query` names the cells in errors."""
    species = _species_of(sample, query)
    of_census = [model for model in models if model.card.is_candidate_for_auto]
    candidates = [
        model for model in models if model not in of_census and model.card.species == nearest_species(species)
    ]
    of_census = [model for model in of_census if model.card.species in (species, nearest_species(species))]
    of_census.sort(
        key=lambda model: (not model.card.tissue, model.card.species != species, -model.card.n_rows["train"])
    )
    species = common_name(species)
    candidates.sort(key=lambda model: len(model.card.labels))
    if not candidates:
        raise InputError(f"No ready-made model is for {query}, which is {species}. {REMEDY}")
    whole_body = candidates.pop()
    survey = Survey.of(whole_body, sample)
    if survey.fewest_genes < FEWEST_GENES:
        raise InputError(f"No ready-made model shares {FEWEST_GENES} genes with {query}, which is {species}. {REMEDY}")

    tissues = known if known.names else survey.tissues(table)
    calls = survey.calls(table, tissues)
    for model in of_census:
        if model.card.tissue and not _may_be_from(model.card.tissue, tissues, survey.card, calls):
            continue
        if objection := _objection(model, Survey.of(model, sample), survey.card, calls, table, tissues):
            console.say(f"{model} is passed over: {objection}")
            continue
        reason = f"it has learned {model.card.tissue or 'the whole body'} from the Census, and explains them as well"
        return model, f"The cells are {species}, and {model} is chosen: {reason} as {whole_body} does"

    reason = "no model of one tissue has their defining types"
    for model in candidates:
        tissue = tissue_of_model(model.card, table)
        if not _has_defining_types(tissue, tissues, survey.card, calls):
            continue
        objection = _objection(model, Survey.of(model, sample), survey.card, calls, table, tissues)
        if not objection:
            reason = f"they have the types of {tissue}, and it explains them as well as {whole_body} does"
            return model, f"The cells are {species}, and {model} is chosen: {reason}"
        reason = objection
        break  # a model with finer types of the same tissue is for those who ask for it
    return whole_body, f"The cells are {species}, and {whole_body} is chosen: {reason}"


def tissue_of_model(card: CellCard, table: TissueTable) -> str:
    """Returns the tissue that a model's types tell. A model with no organ's own types is one of blood."""
    telling = [occurrence.tissues for occurrence in occurrences_of(card.tree, table) if occurrence.tells_tissue]
    tissues = sorted(tissue for tissues in telling for tissue in tissues)
    return max(tissues, key=tissues.count, default=BLOOD)


def _species_of(sample: Sequence[SampledCells], query: str) -> str:
    """Returns the one species of the sampled cells, and refuses none or several."""
    if not sample:
        raise InputError(f"{query} has no cell with any counts, so no model can be chosen. {REMEDY}")
    species = {cells.species for cells in sample if cells.species}
    if len(species) != 1:
        raise InputError(f"The genes of {query} do not tell one species, so no model can be chosen. {REMEDY}")
    return species.pop()


def _has_defining_types(tissue: str, tissues: Tissues, whole_body: CellCard, calls: Calls) -> bool:
    """Whether the cells are from a tissue. Blood has no type of its own, so most cells must be blood cells."""
    if tissues.names or tissue != BLOOD:
        return tissues.names == (tissue,)
    terms = map(whole_body.label_ids.get, whole_body.labels)
    is_blood_cell = np.array([is_kind_of(term, HEMATOPOIETIC_CELL) for term in terms])
    return bool((is_blood_cell[calls.best] & ~calls.is_unknown).mean() > 0.5)


def _may_be_from(tissue: str, tissues: Tissues, whole_body: CellCard, calls: Calls) -> bool:
    """Whether the cells are from a tissue, or from one of several that their types do not tell apart."""
    is_among_them = tissue in tissues.names and not tissues.is_mixture
    return is_among_them or _has_defining_types(tissue, tissues, whole_body, calls)


def _objection(
    model: StoredModel[CellCard],
    survey: Survey,
    whole_body: CellCard,
    whole_body_calls: Calls,
    table: TissueTable,
    tissues: Tissues,
) -> str | None:
    """Says why a tissue's model explains the cells less well than the whole-body model, if it does."""
    if survey.fewest_genes < FEWEST_GENES:
        return f"{model} shares too few genes with them"

    own_terms = model.card.label_ids.values()
    terms = map(whole_body.label_ids.get, whole_body.labels)
    is_lacking = np.array([not any(are_kin(term, own) for own in own_terms) for term in terms])
    lacking = whole_body_calls.best[is_lacking[whole_body_calls.best] & ~whole_body_calls.is_unknown]
    share_lacking = len(lacking) / len(whole_body_calls.best)
    if share_lacking > MOST_CELLS_LACKING:
        commonest = whole_body.labels[np.bincount(lacking).argmax()]
        return f"{share_lacking:.0%} of a sample are of types that {model} lacks, such as {commonest}"

    share_unknown = survey.calls(table, tissues).is_unknown.mean()
    if share_unknown > whole_body_calls.is_unknown.mean() + MOST_MORE_UNKNOWN:
        return f"{model} would leave {share_unknown:.0%} of a sample unknown"
    return None
