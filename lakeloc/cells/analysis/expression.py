"""Which genes change between conditions, in which type: a test of each type's pseudobulk, with a task for each type."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata.utils import make_index_unique
from scipy import sparse

from lakeloc import console
from lakeloc.cells.analysis import edger
from lakeloc.cells.analysis.branches import Branches
from lakeloc.cells.analysis.counting import TypeCounter, group_columns
from lakeloc.cells.analysis.levels import OTHER, TOO_COARSE
from lakeloc.cells.analysis.options import CellCompareOptions
from lakeloc.cells.analysis.pseudobulk import Sums
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.contracts import Map
from lakeloc.errors import InputError
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.effects import Comparison
from lakeloc.results.predictions import Predictions

FEWEST_CELLS = 10
"""A sample with fewer cells of a type is left out of that type's test."""
TOO_FEW_SAMPLES = f"too few samples with {FEWEST_CELLS} cells"
TOO_FEW_COUNTS = "too few counts"
METHOD = "edgeR, quasi-likelihood"
TEST_NOTE = (
    "In each type, the samples with at least {fewest_cells} cells were normalised by TMM, and the genes that "
    "filterByExpr kept were given a robust quasi-likelihood F-test (edgePython {version}). The false discovery rate is "
    "the larger of Benjamini and Hochberg's within the type and over all types, with the prior degrees of freedom "
    "capped at {df}."
)


@dataclass(frozen=True)
class StudySums:
    """A pseudobulk, by the samples of a design."""

    sums: Sums
    samples: pd.DataFrame
    """A row for each, with its values in the columns of the design."""
    sample_of_group: np.ndarray
    type_of_group: np.ndarray

    @classmethod
    def of(cls, sums: Sums, columns: Sequence[str]) -> "StudySums":
        sample_of_group, samples = pd.MultiIndex.from_tuples([key[:-1] for key in sums.keys]).factorize()
        types = np.array([key[-1] for key in sums.keys], object)
        return cls(sums, pd.DataFrame(list(samples), columns=columns), sample_of_group, types)

    def by_sample(self, of_groups: np.ndarray, types: Sequence[str]) -> np.ndarray:
        """Adds up the rows of some types' groups, for each sample."""
        totals = np.zeros((len(self.samples), *of_groups.shape[1:]), np.int64)
        for group in np.flatnonzero(np.isin(self.type_of_group, types)):
            totals[self.sample_of_group[group]] += of_groups[group]
        return totals


def _plan(
    study: StudyColumns, summed: StudySums, design: Design, branches: Branches
) -> tuple[pd.DataFrame, list[edger.TypeCounts]]:
    """Returns a row for each type and condition, and the tasks of the types that can be tested."""
    sums = summed.sums
    is_measured = sums.var["measured_in_all"].to_numpy()
    n_cells = sums.n_cells
    reference, *levels = design.levels

    rows = []
    tasks = []
    for label, members in branches.members.items():
        is_filled = summed.by_sample(n_cells, members) >= FEWEST_CELLS
        n_samples = summed.samples[is_filled].groupby(study.by)[study.sample].nunique()
        is_used = is_filled & np.isin(design.conditions, n_samples.index[n_samples >= 2])
        is_a_type = label not in (UNKNOWN, OTHER, TOO_COARSE)
        own_design = design.of_samples(is_used) if is_a_type else None
        if own_design:
            counts = summed.by_sample(sums.counts, members)[is_used] * is_measured
            tasks.append(edger.TypeCounts(label, sparse.csr_matrix(counts.T), own_design))

        for level in levels:
            if not is_a_type:
                not_tested = "not one type"
            elif own_design and level in own_design.levels:
                not_tested = None
            else:
                not_tested = TOO_FEW_SAMPLES
            row = {"label": label, "includes": members if len(members) > 1 else None, "not_tested": not_tested}
            sizes = {"n_samples": n_samples.get(level, 0), "n_reference_samples": n_samples.get(reference, 0)}
            rows.append(row | sizes | {"level": level})
    return pd.DataFrame(rows).assign(by=study.by, reference_level=reference, method=METHOD), tasks


def compare_genes(
    predictions: Predictions[CellManifest],
    study: StudyColumns,
    options: CellCompareOptions,
    where: Sequence[str],
    map_ranges: Map,
) -> Comparison:
    """Sums each sample's counts by type, and tests each type's genes. A type is tested with all the types under it."""
    if "transform" in options.model_fields_set:
        raise InputError("--transform is for shares, and not for --measure expression. Leave it out.")
    edger.library()  # before the work of summing
    counter = TypeCounter(predictions, options)
    columns = group_columns(predictions, study.columns, "compare")
    summed = StudySums.of(Sums.of(counter, columns, where, map_ranges), columns)
    study.check_samples(summed.samples)
    design = Design.of(study, summed.samples, study.levels(summed.samples))

    present = set(summed.type_of_group)
    branches = Branches(counter, [name for name in counter.in_order(present) if name in present])
    types, tasks = _plan(study, summed, design, branches)
    tested = []
    with console.progress("Testing genes (types)") as update:
        for table in map_ranges(edger.gene_effects, tasks):
            tested.append(table)
            update(len(tested), len(tasks))
    if not any(table.num_rows for table in tested):
        cause = f"No type has {FEWEST_CELLS} cells and enough counts in two samples of each condition."
        raise InputError(f"{cause} Check --sample, or test broader types with --level.")

    genes = pa.concat_tables(tested).to_pandas().dropna(subset="p_value")
    genes["gene"] = make_index_unique(pd.Index(summed.sums.var["symbol"]))[genes["gene"]]
    genes["fdr"] = edger.false_discovery_rates(genes)
    effects = types.merge(genes, how="left", on=["label", "level"])
    effects.loc[effects["gene"].isna() & effects["not_tested"].isna(), "not_tested"] = TOO_FEW_COUNTS
    effects = effects.sort_values(["level", "fdr", "p_value", "label"], ignore_index=True)

    warnings = counter.all_warnings()
    if n_partial := (~summed.sums.var["measured_in_all"]).sum():
        warnings.append(f"{n_partial:,} genes are not tested, since some files lack them.")
    on_test = TEST_NOTE.format(fewest_cells=FEWEST_CELLS, df=edger.MOST_PRIOR_DF, version=version("edgepython"))
    return Comparison(effects, None, warnings, counter.notes() | branches.notes() | {"test": on_test})
