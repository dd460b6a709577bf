"""Whether a call and a study's own label mean the same: by their names, or else by their terms."""

from collections.abc import Mapping
from functools import cache

from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import finest_above, is_kind_of


class SameType:
    """Pairs true labels with calls at the coarser of their two levels. Names from `label_map` are compared as names."""

    def __init__(self, card: CellCard, manifest: CellManifest, label_map: Mapping[str, str]) -> None:
        self.card = card
        self.label_map = label_map
        self.types = {label_map.get(name, name) for name in card.labels}
        self.type_ids = {name: term_id for name, term_id in card.label_ids.items() if name not in label_map}
        self.type_of_term = {term_id: name for name, term_id in reversed(self.type_ids.items())}

        labels = manifest.all_labels()
        self.label_ids = ontology.ids_of(labels, manifest.ontology_ids, beside=card.label_ids)
        classes = {label: self._class_of(label) for label in labels}
        self.scored_as = {label: scored_class for label, scored_class in classes.items() if scored_class}
        self.class_of_term = {term_id: name for name, term_id in self.scored_as.values() if term_id}
        self.pair = cache(self._pair)

    def _class_of(self, label: str) -> tuple[str, str | None] | None:
        """Returns the name under which a label is scored, and the term under which any call counts as that."""
        name = self.label_map.get(label) or self.card.spellings.get(label, label)
        if name in self.types:
            return name, self.type_ids.get(name) if self.card.nested else None
        term_id = self.label_ids.get(label)
        if label in self.label_map or not term_id:
            return None

        has_finer_type = any(is_kind_of(type_id, term_id) for type_id in self.type_of_term)
        if has_finer_type:
            return self.type_of_term.get(term_id) or ontology.name_of(term_id), term_id
        broader = finest_above(term_id, self.type_of_term)
        return (self.type_of_term[broader], broader) if broader else None

    def _pair(self, label: str, call: str | None) -> tuple[str, str | None]:
        """Returns the truth and the call as they are counted, which are equal if the call is right."""
        truth, true_term = self.scored_as.get(label) or (self.label_map.get(label, label), None)
        if call not in self.type_ids or call == truth:
            return truth, call and self.label_map.get(call, call)
        if is_kind_of(self.type_ids[call], true_term):
            return truth, truth
        if any(call == name for name, _ in self.scored_as.values()):
            return truth, call
        broader = finest_above(self.type_ids[call], self.class_of_term)
        return truth, self.class_of_term[broader] if broader else call

    @property
    def classes(self) -> set[str]:
        """The truths that the model could have got right."""
        return self.types | {name for name, _ in self.scored_as.values()}
