"""What an annotation's tasks add up to: the counts, the scores, the votes, and the remarks on the samples."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating.predictor import LINEAR_TYPE
from lakeloc.cells.annotating.scoring import SCORED_TYPE, Scorer
from lakeloc.cells.annotating.voting import CLUSTER, ClusterVotes
from lakeloc.cells.quality.verdicts import UNFILTERED
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.parts import with_columns
from lakeloc.errors import short_list
from lakeloc.evaluation.calibration import confidence_bin

METHOD_OF_QUALITY = {
    "empty": "empty droplets (after Lun et al. 2019)",
    "low quality": "cells of low quality",
    "doublet": "doublets (after Germain et al. 2021)",
    "other species": "cells of another species",
}


def tally(rows: pa.Table) -> pa.Table:
    """Counts a task's rows by all that the totals depend on."""
    derived = {
        name: rows[name].cast(pa.string()) for name in ("judged_sample", "remarks", "unjudged_sample", "obstacle")
    }
    derived["bin"] = confidence_bin(rows["confidence"].fill_null(0).to_numpy())
    keys = ["split", SCORED_TYPE, "best_guess", "cell_type", "final_type", "is_corrected", "quality", "is_malignant"]
    keys += derived
    if CLUSTER in rows.column_names:
        keys += [CLUSTER, "source"]
    if LINEAR_TYPE in rows.column_names:
        keys.append(LINEAR_TYPE)
    grouped = with_columns(rows, derived).group_by(keys, use_threads=False)
    return grouped.aggregate([([], "count_all"), ("confidence", "sum")]).rename_columns({"count_all": "n"})


class Totals:
    """The driver's sums of the tasks' tallies."""

    def __init__(self, scorer: Scorer, votes: ClusterVotes | None) -> None:
        self.scorer = scorer
        self.votes = votes
        self.counts = Counter[str]()
        self.samples_of_remark: dict[str, list[str]] = defaultdict(list)
        self.samples_of_obstacle: dict[str, list[str]] = defaultdict(list)

    def add(self, sums: pa.Table) -> None:
        """Adds one task's tally."""
        kinds = {
            "all": pc.scalar(True),
            "good": pc.field("final_type").is_valid(),
            UNKNOWN: pc.field("final_type") == UNKNOWN,
            "corrected": pc.field("is_corrected"),
            "searched for malignancy": pc.field("is_malignant").is_valid(),
            "malignant": pc.field("is_malignant"),
        }
        kinds |= {quality: pc.field("quality") == quality for quality in METHOD_OF_QUALITY}
        if self.votes:
            kinds["without a cluster"] = kinds["good"] & pc.field(CLUSTER).is_null()
            self.votes.add(sums)
        for kind, condition in kinds.items():
            self.counts[kind] += pc.sum(sums.filter(condition)["n"], min_count=0).as_py()

        self.scorer.add(sums)
        for row in sums.select(["judged_sample", "remarks"]).drop_null().to_pylist():
            for remark in row["remarks"].splitlines():
                self.samples_of_remark[remark].append(row["judged_sample"])
        for row in sums.select(["unjudged_sample", "obstacle"]).drop_null().to_pylist():
            self.samples_of_obstacle[row["obstacle"]].append(row["unjudged_sample"])

    @property
    def unknown_fraction(self) -> float:
        """The share of the good cells whose final type is unknown."""
        return self.counts[UNKNOWN] / max(1, self.counts["good"])

    def quality_warnings(self) -> list[str]:
        """Names the samples that look unfiltered."""
        return [self._sentence(remark) for remark in self.samples_of_remark if remark == UNFILTERED]

    def quality_limits(self) -> list[str]:
        """Says what could not be judged, and in which samples."""
        return [self._sentence(remark) for remark in self.samples_of_remark if remark != UNFILTERED]

    def quality_summary(self) -> str:
        """Returns the sentence for a paper on what was marked, or "" if nothing was."""
        marked = [f"{self.counts[name]:,} {kind}" for name, kind in METHOD_OF_QUALITY.items() if self.counts[name]]
        return f"Quality control within each run marked {' and '.join(marked)}." if marked else ""

    def malignant_limits(self) -> list[str]:
        """Says in which samples malignant cells could not be looked for, and why."""
        return [
            f"Malignant cells were not looked for in {short_list(dict.fromkeys(names))}: {obstacle}."
            for obstacle, names in self.samples_of_obstacle.items()
        ]

    def malignant_summary(self) -> str:
        """Returns the sentence for a paper on the search for malignant cells, or "" if no sample was searched."""
        if not self.counts["searched for malignancy"]:
            return ""
        return (
            "Gains and losses of chromosome arms were inferred from expression within each sample, against normal "
            "types and the sample's immune and endothelial cells (after Patel et al. 2014 and Gao et al. 2021), "
            f"and marked {self.counts['malignant']:,} of {self.counts['searched for malignancy']:,} cells as malignant."
        )

    def _sentence(self, remark: str) -> str:
        """Returns a remark as a sentence that names the samples it applies to."""
        names = list(dict.fromkeys(self.samples_of_remark[remark]))
        subject = f"The sample {names[0]}" if len(names) == 1 else f"Each of the samples {short_list(names)}"
        return f"{subject} {remark}."
