"""A list of genes, and how it matches another: by symbol in any letter case, by an outdated name, or as orthologs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from lakeloc.cells.biology import gene_tables
from lakeloc.cells.biology.gene_tables import AMBIGUOUS, ensembl_id, key_of, official_symbol


@dataclass(frozen=True)
class Genes:
    """The genes of a file or of a model, in their order."""

    symbols: list[str]
    """The table's symbol for each gene's id, or else the file's own name."""
    aliases: list[str]
    """The file's own symbols, which may be older than the table's."""

    def __len__(self) -> int:
        return len(self.symbols)

    def __hash__(self) -> int:
        """Lets a cache serve all the parts of a dataset, which have equal lists."""
        return hash(tuple(self.symbols))

    @classmethod
    def named(cls, ids: Sequence[str | None], names: Sequence[str]) -> "Genes":
        """Builds the list from each gene's Ensembl id, if it has one, and its name in the file."""
        symbols = []
        for gene_id, name in zip(ids, names, strict=True):
            official = official_symbol(gene_id) if gene_id else None
            symbols.append(official or name or gene_id or "")
        return cls(symbols, [name or symbol for name, symbol in zip(names, symbols, strict=True)])

    @cached_property
    def keys(self) -> list[str]:
        """The symbols in the form in which they are compared."""
        return list(map(key_of, self.symbols))

    @cached_property
    def _alias_keys(self) -> list[str]:
        return list(map(key_of, self.aliases))

    @cached_property
    def _position_of_name(self) -> dict[str, int]:
        return _position_of_key(self._alias_keys) | _position_of_key(self.keys)

    @cached_property
    def species(self) -> str | None:
        """The species, as the symbols alone tell it."""
        return gene_tables.species_of(self.symbols)

    @cached_property
    def current_keys(self) -> list[str]:
        """The key of each gene's name today, or AMBIGUOUS.

        A name stays as it is if the list has today's name too: it then meant another gene to whoever wrote the list.
        """
        present = set(self.keys)
        todays_keys = (gene_tables.current_key(key, self.species) for key in self.keys)
        return [key if today in present else today for key, today in zip(self.keys, todays_keys, strict=True)]

    def renamed(self, gene_map: Mapping[str, str]) -> "Genes":
        """Returns the genes with the new names that a user's map gives to some of them."""
        new_names = {key_of(_as_symbol(old)): _as_symbol(new) for old, new in gene_map.items()}
        symbols = []
        aliases = []
        for symbol, alias in zip(self.symbols, self.aliases, strict=True):
            new_name = new_names.get(key_of(alias)) or new_names.get(key_of(symbol))
            symbols.append(new_name or symbol)
            aliases.append(new_name or alias)
        return Genes(symbols, aliases)

    def take(self, positions: Sequence[int] | np.ndarray) -> "Genes":
        """Returns the genes at these positions."""
        return Genes([self.symbols[gene] for gene in positions], [self.aliases[gene] for gene in positions])

    def positions_in(self, other: "Genes") -> np.ndarray:
        """Returns where each gene is among the other's, or -1. Duplicates get the same position."""
        return _positions(self, other).copy()

    def exact_positions_in(self, other: "Genes") -> np.ndarray:
        """Returns where each gene's very name is among the other's, or -1. A list that had ids is matched by those."""
        other_had_ids = other.symbols != other.aliases
        names = self.symbols if other_had_ids else self.aliases
        position_of_name = _position_of_key(_numbered(other.symbols))
        return np.array([position_of_name.get(name, -1) for name in _numbered(names)], np.int32)

    def orthologs_in(self, other: "Genes", species: str) -> np.ndarray:
        """Returns where each gene's ortholog is among the other's, or -1. These genes are of `species`.

        Genes with one ortholog between them are summed. A gene with several goes to its namesake, or to the first that
        is free. Only a gene without any falls back on its spelling.
        """
        orthologs = gene_tables.orthologs(species)
        position_of_key = _position_of_key(other.current_keys)
        positions = np.full(len(self), -1, np.int32)
        taken = set[int]()
        namesakes_first = sorted(range(len(self)), key=lambda gene: self.current_keys[gene] not in position_of_key)
        for gene in namesakes_first:
            key = self.current_keys[gene]
            candidates = [ortholog for ortholog in orthologs.get(key, []) if ortholog in position_of_key]
            if candidates:
                best = min(candidates, key=lambda ortholog: (ortholog != key, position_of_key[ortholog] in taken))
                positions[gene] = position_of_key[best]
                taken.add(position_of_key[best])
        _fill_unmatched(positions, ["" if key in orthologs else key for key in self.current_keys], position_of_key)
        return positions

    def union(self, other: "Genes") -> "Genes":
        """Returns these genes, and then once each of the other's that is new."""
        unmatched = np.flatnonzero(other.positions_in(self) < 0)
        new = {other.keys[gene]: int(gene) for gene in unmatched if other.symbols[gene]}
        added = other.take(list(new.values()))
        return Genes(self.symbols + added.symbols, self.aliases + added.aliases)


@lru_cache(4)
def _positions(genes: Genes, other: Genes) -> np.ndarray:
    positions = np.full(len(genes), -1, np.int32)
    _fill_unmatched(positions, genes.keys, other._position_of_name)
    _fill_unmatched(positions, genes._alias_keys, other._position_of_name)

    n_matched = len(np.unique(positions[positions >= 0]))
    if (positions < 0).any() and n_matched < len(other):
        _fill_unmatched(positions, genes.current_keys, _position_of_key(other.current_keys))
    return positions


def _as_symbol(name: str) -> str:
    """Returns today's symbol for an Ensembl id, and any other name as it is."""
    gene_id = ensembl_id(name)
    if not gene_id:
        return name
    return official_symbol(gene_id) or gene_id


def _numbered(names: Iterable[str]) -> Iterator[str]:
    """Yields the names as AnnData makes them unique: a second TBCE is TBCE-1."""
    n_before = Counter[str]()
    for name in names:
        yield f"{name}-{n_before[name]}" if n_before[name] else name
        n_before[name] += 1


def _position_of_key(keys: Iterable[str]) -> dict[str, int]:
    return {key: position for position, key in enumerate(keys)}


def _fill_unmatched(positions: np.ndarray, keys: Sequence[str], position_of_key: Mapping[str, int]) -> None:
    """Matches the genes that are still unmatched by key, in place, to positions that are still free."""
    taken = set(positions.tolist())
    for gene in np.flatnonzero(positions < 0).tolist():
        position = position_of_key.get(keys[gene], -1)
        if keys[gene] not in ("", AMBIGUOUS) and position not in taken:
            positions[gene] = position
