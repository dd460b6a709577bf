"""Calls against a study's own labels, compared as terms of the ontology; lakeloc's and the peers' alike."""

from types import SimpleNamespace

import numpy as np

from benchmarks.cells.studies import macro_f1
from lakeloc.cells.store.same_type import SameType
from lakeloc.cells.store.vocabulary import LEFT_OUT, read_terms
from lakeloc.cells.taxonomy import ontology
from lakeloc.pipelines.jobfile import SHIPPED


def true_terms(labels):
    """Each label's id. The blood table knows the spellings that are a single study's."""
    table = {label: id_ for label, id_ in read_terms(str(SHIPPED / "terms/blood.csv")).items() if id_ != LEFT_OUT}
    return ontology.ids_of(set(labels), table)


class Judge:
    def __init__(self, card, labels):
        self.labels, self.ids = np.asarray(labels), true_terms(labels)
        self.same = SameType(card, SimpleNamespace(all_labels=lambda: sorted(set(labels)), ontology_ids=self.ids), {})
        self.scored = np.isin(self.labels, list(self.same.scored_as))

    def pairs(self, calls):
        """The truths and the calls of the cells whose type the model has, at the coarser of their levels."""
        calls = [call if isinstance(call, str) else None for call in np.asarray(calls)[self.scored]]
        return np.array(list(map(self.same.pair, self.labels[self.scored], calls)), str).T

    def macro_f1(self, calls):
        return macro_f1(*self.pairs(calls))

    def resolved(self, frame):
        """The shares of the scored cells whose resolved type is the true one or above it, and is the true one."""
        truths = [ontology.ancestry(self.ids[label]) for label in self.labels[self.scored]]
        ids = frame["resolved_type_id"].to_numpy()[self.scored]
        is_right = np.equal(*self.pairs(frame["best_guess"]))
        is_call = ids == frame["best_guess_id"].to_numpy()[self.scored]
        return np.mean([id_ in truth for id_, truth in zip(ids, truths, strict=True)] | (is_right & is_call)), np.mean(
            is_right & is_call
        )
