"""edgeR's quasi-likelihood test of one type's genes, through edgePython."""

import threading
import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, stats

from lakeloc.errors import require_extra
from lakeloc.evaluation.design import Design
from lakeloc.lake.records.schemas import FLOAT, INTEGER, TEXT

MOST_PRIOR_DF = 4
FEWEST_GENES = 10
"""Fewer can be neither normalised nor moderated by one another."""
NUMBERS = ("mean_count", "mean", "reference_mean", "effect", "p_value", "cautious_p_value")
EFFECTS = pa.schema({"label": TEXT, "level": TEXT, "gene": INTEGER} | dict.fromkeys(NUMBERS, FLOAT))
"""A task's result, in which a gene is its position."""
_ONE_AT_A_TIME = threading.Lock()
"""The library's loops use every core, and numba's own pool ends the process if two threads enter it."""


@dataclass(frozen=True)
class TypeCounts:
    """All that one type's test needs, in whichever process it runs."""

    label: str
    counts: sparse.csr_matrix
    """Genes × samples."""
    design: Design


def library() -> ModuleType:
    return require_extra("edgepython", "expression", "--measure expression")


def _cautious_p_values(fit: Any, test: pd.DataFrame) -> np.ndarray:
    """Returns the p-values with no more than MOST_PRIOR_DF lent by the other genes, where that makes them larger.

    Between very alike samples, edgeR gives every gene the common variance. One that a few cells carry has far more.
    """
    prior_df = np.minimum(fit["df.prior"], MOST_PRIOR_DF)
    df = prior_df + fit["df.residual.adj"]
    variances = (prior_df * fit["s2.prior"] + fit["deviance.adj"]) / df
    return np.maximum(test["PValue"].to_numpy(), stats.f.sf(test["F"] * fit["s2.post"] / variances, 1, df))


def gene_effects(task: TypeCounts) -> pa.Table:
    """Tests one type's genes. Returns a row for each condition and each gene that has enough counts."""
    edger = library()
    counts = task.counts.toarray()
    design = task.design
    reference, *levels = design.levels
    conditions = design.conditions
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        genes = np.flatnonzero(edger.filter_by_expr(counts, group=conditions))
        if len(genes) < FEWEST_GENES or not counts[genes].sum(axis=0).all():
            return EFFECTS.empty_table()
        samples = edger.norm_lib_sizes(edger.make_dgelist(counts[genes]))
        fit = edger.glm_ql_fit(samples, design.matrix, robust=True)
        terms = range(design.matrix.shape[1])[-len(levels) :]
        tests = [edger.glm_ql_ftest(fit, coef=term)["table"] for term in terms]
        per_million = pd.DataFrame(edger.cpm(samples))

    rows = []
    for level, test in zip(levels, tests, strict=True):
        columns = {
            "label": task.label,
            "level": level,
            "gene": genes,
            "mean_count": counts[genes].mean(axis=1),
            "mean": per_million.loc[:, conditions == level].mean(axis=1).to_numpy(),
            "reference_mean": per_million.loc[:, conditions == reference].mean(axis=1).to_numpy(),
            "effect": test["logFC"].to_numpy(),
            "p_value": test["PValue"].to_numpy(),
            "cautious_p_value": _cautious_p_values(fit, test),
        }
        rows.append(pd.DataFrame(columns))
    return pa.Table.from_pandas(pd.concat(rows), EFFECTS, preserve_index=False).replace_schema_metadata()


def false_discovery_rates(effects: pd.DataFrame) -> pd.Series:
    """Returns the larger of each gene's rates within its type and over all types, condition by condition.

    By the first alone, one of twenty unchanged types would have a finding. By the second alone, a type with many
    changes would lower the bar for the others.
    """
    within_type = effects.groupby(["level", "label"])["cautious_p_value"].transform(stats.false_discovery_control)
    over_all_types = effects.groupby("level")["cautious_p_value"].transform(stats.false_discovery_control)
    return np.maximum(within_type, over_all_types)
