"""The conditions of `--where` that take more than a column of the result: a whole branch of types, and a cluster."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.analysis.counting import TypeCounter
from lakeloc.cells.analysis.levels import Level
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import LINEAGE_OF_ROOT, finest_above
from lakeloc.errors import InputError
from lakeloc.results.predictions import Predictions
from lakeloc.tabular.conditions import Condition


def on_cluster(predictions: Predictions[CellManifest], condition: Condition) -> tuple[Condition, pa.Array]:
    """Returns the condition, and the name of each row's cluster in the report."""
    rows = predictions.read(columns=["row"])["row"].to_numpy()
    return condition, pa.array(StudyMap(predictions).clusters.of_rows(rows)).cast(pa.string())


def on_broad_type(predictions: Predictions[CellManifest], condition: Condition) -> tuple[Condition, pa.Array]:
    """Returns the condition and each row's `broad_type`, where any term that it names stands for all its kinds.

    `broad_type=T cell` so takes the CD4 T cells, and the unknown cells that are surely T cells.
    """
    calls = predictions.read(columns=["broad_type", "final_type", "is_corrected", "resolved_type_id"])
    column = calls["broad_type"]
    lineages = {*pc.unique(column).drop_null().to_pylist(), *LINEAGE_OF_ROOT.values(), UNKNOWN}
    try:
        level = Level(condition.absent_values(lineages))
    except InputError:  # the usual check lists the values that there are
        return condition, column
    if not level.ids:
        return condition, column

    terms = TypeCounter(predictions).terms
    positions = pc.index_in(calls["final_type"], pa.array(terms, pa.string()))
    of_types = pa.array(terms.values(), pa.string()).take(positions)
    is_flagged = pc.and_not(pc.equal(calls["final_type"], UNKNOWN), calls["is_corrected"].fill_null(False))
    term_ids = pc.if_else(is_flagged, calls["resolved_type_id"], of_types)

    distinct = pc.unique(term_ids)
    above = (finest_above(term_id, filter(None, level.ids.values())) for term_id in distinct.to_pylist())
    names = pa.array([term_id and ontology.name_of(term_id) for term_id in above], pa.string())
    values = (*sorted(condition.accepted_texts() & lineages), *level.ids)
    return replace(condition, values=values), pc.coalesce(names.take(pc.index_in(term_ids, distinct)), column)
