"""Genes by name: Ensembl ids and symbols in any letter case meet in one key, offline."""

import gzip
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

SPECIES = ("human", "mouse")
ENSEMBL_ID = re.compile(r"(ENS[A-Z]{0,4}G\d{11})(?:\.\d+)?", re.IGNORECASE)
GENOME_PREFIX = re.compile(r"^(GRC[hm]\d+|hg\d\d|mm\d+)_+")  # Cell Ranger adds it in a reference of two genomes


@cache
def symbols_by_id(species: str) -> dict[str, str]:
    fields = gzip.decompress((files(__package__) / f"{species}.tsv.gz").read_bytes()).decode().split()
    return dict(zip(fields[::2], fields[1::2], strict=True))


@cache
def known_keys(species: str) -> frozenset[str]:
    return frozenset(key_of(" ".join(symbols_by_id(species).values())).split())


def key_of(symbol: str) -> str:
    """R turns the `-` of a column name into `.`, and Seurat `_` into `-`."""
    return symbol.strip().upper().replace(".", "-").replace("_", "-")


def ensembl_id(name: str) -> str | None:
    match = ENSEMBL_ID.search(name)
    return match[1].upper() if match else None


def official_symbol(gene_id: str) -> str | None:
    return symbols_by_id("mouse" if gene_id.startswith("ENSMUS") else "human").get(gene_id)


def own_symbol(name: str) -> str:
    """The symbol in a name, which may also hold an id or a genome: `INS_ENSG00000254647`, `hg19_INS`."""
    return GENOME_PREFIX.sub("", ENSEMBL_ID.sub("", name).strip()).strip("_|:()- ")


def is_known_symbol(name: str) -> bool:
    key = key_of(own_symbol(name))
    return any(key in known_keys(species) for species in SPECIES)


def recognised_share(names: Sequence[str]) -> float:
    sample = names[:: max(1, len(names) // 2000)]
    return sum(bool(ensembl_id(name)) or is_known_symbol(name) for name in sample) / max(1, len(sample))


@dataclass(frozen=True)
class Genes:
    symbols: list[str]
    """The table's symbol for each gene's id, or else the file's own name."""
    aliases: list[str]
    """The file's own symbols, which may be older than the table's."""

    def __len__(self) -> int:
        return len(self.symbols)

    @classmethod
    def named(cls, ids: Sequence[str | None], names: Sequence[str]) -> "Genes":
        symbols = [(id_ and official_symbol(id_)) or name or id_ or "" for id_, name in zip(ids, names, strict=True)]
        return cls(symbols, [name or symbol for name, symbol in zip(names, symbols, strict=True)])

    def renamed(self, gene_map: Mapping[str, str]) -> "Genes":
        def symbol(name: str) -> str:
            return official_symbol(gene_id) or gene_id if (gene_id := ensembl_id(name)) else name

        new = {key_of(symbol(old)): symbol(name) for old, name in gene_map.items()}
        old = zip(self.symbols, self.aliases, strict=True)
        pairs = [(to, to) if (to := new.get(key_of(pair[1])) or new.get(key_of(pair[0]))) else pair for pair in old]
        return Genes([pair[0] for pair in pairs], [pair[1] for pair in pairs])

    def take(self, positions: Sequence[int] | np.ndarray) -> "Genes":
        return Genes([self.symbols[i] for i in positions], [self.aliases[i] for i in positions])

    def positions_in(self, other: "Genes") -> np.ndarray:
        """Where each gene is among the other's, or -1. Duplicates get the same position."""
        position = {key_of(name): i for names in (other.aliases, other.symbols) for i, name in enumerate(names)}
        position.pop("", None)
        found = np.array([position.get(key_of(symbol), -1) for symbol in self.symbols], np.int32)
        taken = set(found.tolist())
        for i in np.flatnonzero(found < 0):
            if (by_alias := position.get(key_of(self.aliases[i]), -1)) not in taken:
                found[i] = by_alias
        return found

    def union(self, other: "Genes") -> "Genes":
        """These genes, then each new one of the other's once."""
        new = {key_of(other.symbols[i]): i for i in np.flatnonzero(other.positions_in(self) < 0) if other.symbols[i]}
        added = other.take(np.array(list(new.values())))
        return Genes(self.symbols + added.symbols, self.aliases + added.aliases)
