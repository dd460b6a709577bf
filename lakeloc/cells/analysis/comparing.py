"""Which cell types differ between conditions, tested so that neither the tree of types nor depth makes a finding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from lakeloc.cells.analysis.branches import Branches
from lakeloc.cells.analysis.counting import Group, TypeCounter, group_columns
from lakeloc.cells.analysis.depth import ComparedCells
from lakeloc.cells.analysis.options import CellCompareOptions
from lakeloc.cells.analysis.propeller import propeller
from lakeloc.cells.analysis.thinning import thinned_result
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.effects import Comparison
from lakeloc.results.predictions import Predictions

GAP_TO_WARN = 0.05
SAME_DEPTH = 1.05
"""Conditions whose cells differ in their number of genes by less than this factor are taken as they are."""
SAME_SHARE_OF_UNKNOWN = 0.01
DEPTH_NOTE = "depth"


@dataclass(frozen=True)
class SampleCounts:
    """The cells of each type in each sample."""

    samples: pd.DataFrame
    """A row for each, with its values in the columns of the design."""
    counts: pd.DataFrame
    n_left_out: pd.Series
    branches: Branches

    @classmethod
    def of(cls, counter: TypeCounter, columns: Sequence[str], where: Sequence[str]) -> "SampleCounts":
        """Counts a result. Cells that lack a value in one of the columns are left out."""
        of_group: dict[Group, Counter[str | None]] = {}
        n_ungrouped = 0
        for (*values, name), n in counter.count(columns, where).items():
            if None not in values:
                of_group.setdefault(tuple(values), Counter())[name] = n
            elif name is not None:
                n_ungrouped += n
        counter.leave_out_ungrouped(n_ungrouped, columns)
        groups = sorted(group for group, counts in of_group.items() if counts.total() > counts[None])
        if not groups:
            raise InputError(f"No cell of {counter.predictions.dataset} has a value in each of {short_list(columns)}.")

        names = counter.in_order({name for group in groups for name in of_group[group] if name is not None})
        counts = pd.DataFrame([of_group[group] for group in groups], columns=names).fillna(0).astype(int)
        n_left_out = pd.Series([of_group[group][None] for group in groups])
        return cls(pd.DataFrame(groups, columns=columns), counts, n_left_out, Branches(counter, names))

    def mean_shares(self, n_cells: pd.Series, totals: pd.Series, by: str) -> pd.Series:
        """Returns each condition's mean share, the smallest first."""
        return (n_cells / totals).groupby(self.samples[by].to_numpy()).mean().sort_values()

    def unknown_shares(self, by: str) -> pd.Series:
        return self.mean_shares(self.counts[UNKNOWN], self.counts.sum(axis=1), by)


def _warn_of_gap(what: str, means: pd.Series, advice: str) -> list[str]:
    """Returns a warning if the conditions differ in a share of cells that could distort the others."""
    if means.iloc[-1] - means.iloc[0] < GAP_TO_WARN:
        return []
    extremes = f"{means.iloc[-1]:.0%} in {means.index[-1]}, and {means.iloc[0]:.0%} in {means.index[0]}"
    return [f"the share of {what} differs between the conditions: {extremes}. {advice}"]


@dataclass(frozen=True)
class AtOneDepth:
    """The counts to test, and what was done or is left to say about depth."""

    counted: SampleCounts
    note: str | None = None
    warning: str | None = None
    """Why the depths still differ, if they do."""


def _at_one_depth(counter: TypeCounter, counted: SampleCounts, by: str, where: Sequence[str]) -> AtOneDepth:
    """Counts the cells again at one depth, if the conditions differ in it and it can have moved their labels."""
    unknown = counted.unknown_shares(by)
    if counted.branches.is_flat and unknown.iloc[-1] - unknown.iloc[0] < SAME_SHARE_OF_UNKNOWN:
        return AtOneDepth(counted)
    cells = ComparedCells.of(counter, counted.samples, by, where)
    genes = cells.genes_by_condition()
    if genes.iloc[-1] < SAME_DEPTH * genes.iloc[0]:
        return AtOneDepth(counted)

    gap = f"{genes.iloc[-1]:,.0f} genes in {genes.index[-1]} and {genes.iloc[0]:,.0f} in {genes.index[0]}"
    try:
        if counter.column == "voted_type":
            raise InputError("Votes cannot be taken again. Leave out --count.")
        thinning = cells.thinning()
        thinned = TypeCounter(thinned_result(counter.predictions, cells, thinning), counter.options)
    except InputError as error:
        cause = f"a typical cell has {gap}, and one with fewer gets a broader name or none."
        return AtOneDepth(counted, warning=f"{cause} The samples could not be brought to one depth. {error}")

    recounted = SampleCounts.of(thinned, list(counted.samples), where)
    note = (
        f"A typical cell had {gap}, so each sample's counts were thinned binomially to about {thinning.depth:,.0f} "
        "a cell, and its cells were labelled again. The tests and their shares are of the "
        f"{thinned.n_cells['counted']:,} cells that were then no smaller than the study's smallest good cell."
    )
    return AtOneDepth(recounted, note)


def compare(
    predictions: Predictions[CellManifest], study: StudyColumns, options: CellCompareOptions, where: Sequence[str]
) -> Comparison:
    """Counts each sample's cells of each type, and tests the proportions."""
    counter = TypeCounter(predictions, options)
    as_published = SampleCounts.of(counter, group_columns(predictions, study.columns, "compare"), where)
    study.check_samples(as_published.samples)  # before the work of labelling again
    Design.of(study, as_published.samples, study.levels(as_published.samples))

    depth = _at_one_depth(counter, as_published, study.by, where)
    counted = depth.counted
    branches = counted.branches
    withheld = dict.fromkeys(branches.moved_by_depth() if depth.warning else [], "the conditions differ in depth")
    result = propeller(study, counted.samples, counted.counts, options.transform, branches.members, withheld)

    warnings = [depth.warning] if depth.warning else []
    advice = "The samples may have been prepared differently, which can change their composition too."
    n_barcodes = as_published.n_left_out + as_published.counts.sum(axis=1)
    bad_shares = as_published.mean_shares(as_published.n_left_out, n_barcodes, study.by)
    warnings += _warn_of_gap("bad barcodes", bad_shares, advice)
    advice = "A type may have changed beyond what the model knows, and that moves every other share."
    warnings += _warn_of_gap("unknown cells", counted.unknown_shares(study.by), advice)

    notes = counter.notes()
    if depth.note:
        notes[DEPTH_NOTE] = depth.note
    notes |= branches.notes()
    return replace(result, warnings=warnings + result.warnings + counter.all_warnings(), notes=notes)
