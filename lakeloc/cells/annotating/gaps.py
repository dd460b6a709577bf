"""The cells that a narrow model cannot name, which are left to a broader one."""

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.predictor import CALLS
from lakeloc.cells.store.parts import with_columns
from lakeloc.cells.store.records import CellCard
from lakeloc.cells.taxonomy.lineages import are_kin

FALLBACK_VALUES = "fallback_values"
"""The column with a struct of each cell's values on the broader model's genes."""


def lacking_types(narrow: CellCard, broad: CellCard) -> list[str]:
    """Returns the broad model's types that are neither above nor under any of the narrow one's."""

    def has_kin(name: str) -> bool:
        return any(are_kin(broad.label_ids.get(name), own) for own in narrow.label_ids.values())

    return [name for name in broad.labels if not has_kin(name)]


def fallback_block(block: pa.Table) -> pa.Table:
    """Returns a block with its values on the broader model's genes."""
    values = pa.Table.from_struct_array(block[FALLBACK_VALUES])
    return with_columns(block, {name: values[name] for name in values.column_names})


def with_gaps_filled(calls: pa.Table, fallback: pa.Table, lacking: list[str]) -> pa.Table:
    """Takes the fallback's call of each cell that it knows, if the model does not know the cell or lacks its type."""
    is_gap = pc.or_(calls["is_unknown"], pc.is_in(fallback["best_guess"], pa.array(lacking, pa.string())))
    is_taken = pc.and_not(is_gap, fallback["is_unknown"])
    filled = {name: pc.if_else(is_taken, fallback[name], calls[name]) for name in CALLS}
    return with_columns(calls, filled).drop_columns(FALLBACK_VALUES)
