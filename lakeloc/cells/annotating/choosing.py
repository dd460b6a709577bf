"""`--model auto`: the atlas of some cells' species, unless the lake has a model of the Census that fits them."""

from collections.abc import Sequence

import numpy as np

from lakeloc import console
from lakeloc.cells.annotating.finding_tissue import KnownTissues
from lakeloc.cells.annotating.gaps import lacking_types
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.sampling import sample_dataset
from lakeloc.cells.annotating.survey import Survey
from lakeloc.cells.annotating.tissue import Tissues
from lakeloc.cells.biology.species import common_name, nearest_species
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.cells.taxonomy.lineages import HEMATOPOIETIC_CELL, is_kind_of
from lakeloc.cells.taxonomy.tree import Calls
from lakeloc.errors import InputError
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset, rows_by_part
from lakeloc.spec import Annotate
from lakeloc.tabular.sheets import read_map

BLOOD = "blood"
FEWEST_GENES = 50
MOST_CELLS_LACKING = 0.03
"""The share of the cells that may be of types which a model of the Census does not have."""
MOST_MORE_UNKNOWN = 0.15
REMEDY = "Name a model with --model; `lakeloc models` lists them."


def best_model_for_dataset(
    dataset: Dataset[CellManifest],
    is_wanted: np.ndarray,
    spec: Annotate,
    models: Sequence[StoredModel[CellCard]],
) -> tuple[Annotate, str]:
    """Returns the job with the model that fits the wanted rows of a dataset best, and a sentence that says why."""
    options = spec.options(CellAnnotateOptions)
    species = _species_of(dataset, is_wanted)
    atlas = next((model for model in models if model.card.name == f"{nearest_species(species)}-atlas"), None)
    if not atlas:
        raise InputError(f"No ready-made model is for {dataset}, which is {common_name(species)}. {REMEDY}")

    of_census = [model for model in models if model.card.is_candidate_for_auto]
    of_census = [model for model in of_census if model.card.species in (species, nearest_species(species))]
    of_census.sort(
        key=lambda model: (not model.card.tissue, model.card.species != species, -model.card.n_rows["train"])
    )
    subject = f"The cells are {common_name(species)}"
    if of_census and (model := _first_that_fits(of_census, atlas, dataset, is_wanted, options)):
        reason = f"it has learned {model.card.tissue or 'the whole body'} from the Census, and explains them as well"
        chosen = spec.with_keys(model=model.card.name, fallback=options.fallback or atlas.card.name)
        return chosen, f"{subject}, and {model} is chosen: {reason} as {atlas} does"
    reason = "it has the types of all tissues"
    return spec.with_keys(model=atlas.card.name), f"{subject}, and {atlas} is chosen: {reason}"


def _species_of(dataset: Dataset[CellManifest], is_wanted: np.ndarray) -> str:
    """Returns the one species of the wanted rows, and refuses none or several."""
    sources = {chosen.part.source for chosen in rows_by_part(dataset.manifest.parts, is_wanted.astype(np.int8) - 1)}
    species = {file.species for file in dataset.manifest.files if file.species and file.source in sources}
    if len(species) != 1:
        raise InputError(f"The genes of {dataset} do not tell one species, so no model can be chosen. {REMEDY}")
    return species.pop()


def _first_that_fits(
    models: Sequence[StoredModel[CellCard]],
    atlas: StoredModel[CellCard],
    dataset: Dataset[CellManifest],
    is_wanted: np.ndarray,
    options: CellAnnotateOptions,
) -> StoredModel[CellCard] | None:
    """Returns the first model that is of the cells' tissue, and explains a sample of them as well as the atlas."""
    known = KnownTissues.of_dataset(dataset, is_wanted, options)
    gene_map = read_map(dataset.lake.resolve(options.gene_map)) if options.gene_map else {}
    sample = sample_dataset(dataset, is_wanted, gene_map, options.quality)
    if not sample:
        return None

    survey = Survey.of(atlas, sample)
    tissues = known.tissues if known.tissues.names else survey.tissues(known.table)
    calls = survey.calls(known.table, tissues)
    for model in models:
        if model.card.tissue and not _may_be_from(model.card.tissue, tissues, atlas.card, calls):
            continue
        objection = _objection(model, Survey.of(model, sample), atlas.card, calls, known.table, tissues)
        if not objection:
            return model
        console.say(f"{model} is passed over: {objection}")
    return None


def _may_be_from(tissue: str, tissues: Tissues, atlas: CellCard, calls: Calls) -> bool:
    """Whether the cells may be from a tissue. Blood has no type of its own, so most cells must be blood cells."""
    if tissues.names or tissue != BLOOD:
        return tissue in tissues.names and not tissues.is_mixture
    terms = map(atlas.label_ids.get, atlas.labels)
    is_blood_cell = np.array([is_kind_of(term, HEMATOPOIETIC_CELL) for term in terms])
    return bool((is_blood_cell[calls.best] & ~calls.is_unknown).mean() > 0.5)


def _objection(
    model: StoredModel[CellCard],
    survey: Survey,
    atlas: CellCard,
    atlas_calls: Calls,
    table: TissueTable,
    tissues: Tissues,
) -> str | None:
    """Says why a model explains the cells less well than the atlas, if it does."""
    if survey.fewest_genes < FEWEST_GENES:
        return f"{model} shares too few genes with them"

    is_lacking = np.isin(atlas.labels, lacking_types(model.card, atlas))
    lacking = atlas_calls.best[is_lacking[atlas_calls.best] & ~atlas_calls.is_unknown]
    share_lacking = len(lacking) / len(atlas_calls.best)
    if share_lacking > MOST_CELLS_LACKING:
        commonest = atlas.labels[np.bincount(lacking).argmax()]
        return f"{share_lacking:.0%} of a sample are of types that {model} lacks, such as {commonest}"

    share_unknown = survey.calls(table, tissues).is_unknown.mean()
    if share_unknown > atlas_calls.is_unknown.mean() + MOST_MORE_UNKNOWN:
        return f"{model} would leave {share_unknown:.0%} of a sample unknown"
    return None
