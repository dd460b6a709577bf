"""What lakeloc knows of human and mouse genes, offline. `scripts/make_gene_tables.py` derives the tables of names."""

import gzip
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

SPECIES = ("human", "mouse")
ENSEMBL_ID = re.compile(r"(ENS[A-Z]{0,4}G\d{11})(?:\.\d+)?", re.IGNORECASE)
AMBIGUOUS = "?"
FEWEST_TELLING_GENES = 5
AGREEMENT = 0.9
TECHNICAL = re.compile(
    r"MT-.*|MTRNR.*|RP[LS]\d+[AXYL]?\d?|RPLP\d|RPSA|EEF1A1|TPT1"  # mitochondria and ribosomes, which nuclei lack
    r"|MALAT1|NEAT1|XIST|GM42418|AY036118"  # kept in the nucleus, or stray ribosomal RNA
    r"|FOS|FOSB|JUN|JUNB|JUND|EGR1|HSPA1[AB]|HSP90A[AB]1|DNAJB1"  # the stress of dissociation
)


def _pairs(table: str) -> Iterable[tuple[str, str]]:
    """Returns the rows of a table of two columns that ships with the package."""
    fields = gzip.decompress((files(__package__) / f"{table}.tsv.gz").read_bytes()).decode().split()
    return zip(fields[::2], fields[1::2], strict=True)


def key_of(symbol: str) -> str:
    """Returns the form in which symbols are compared. R turns a `-` into `.`, and Seurat a `_` into `-`."""
    return symbol.strip().upper().replace(".", "-").replace("_", "-")


def is_technical(key: str) -> bool:
    """Whether a gene's level says more about how a cell was prepared than about its type."""
    return bool(TECHNICAL.fullmatch(key))


@cache
def housekeeping_ranks() -> dict[str, int]:
    """Ranks the genes that nearly every cell expresses, the highest first. A script derives these too."""
    keys = (files(__package__) / "housekeeping.txt").read_text().split()
    return {key: rank for rank, key in enumerate(keys)}


@cache
def symbols_by_id(species: str) -> dict[str, str]:
    """Returns today's symbol of each of a species' genes, by its Ensembl id."""
    return dict(_pairs(species))


@cache
def known_keys(species: str | None = None) -> frozenset[str]:
    """Returns the keys of today's symbols of one species, or of both."""
    if species is None:
        return known_keys("human") | known_keys("mouse")
    return frozenset(key_of(" ".join(symbols_by_id(species).values())).split())


@cache
def other_names(species: str) -> dict[str, str]:
    """Maps the key of a former symbol, an alias or an Entrez id, to that of today's symbol or to AMBIGUOUS."""
    return dict(_pairs(f"{species}_names"))


def current_key(key: str, species: str | None) -> str:
    """Maps the key of an old symbol, an alias or an Entrez id to that of today's symbol."""
    if key in known_keys(species):
        return key
    for candidate in [species] if species else SPECIES:
        if key in other_names(candidate):
            return other_names(candidate)[key]
    return key


@cache
def orthologs(species: str) -> dict[str, list[str]]:
    """Maps the key of each of this species' genes to those of the other's. Not all are one to one."""
    orthologs_of_gene = defaultdict(list)
    for human, mouse in _pairs("orthologs"):
        if species == "human":
            orthologs_of_gene[human].append(mouse)
        else:
            orthologs_of_gene[mouse].append(human)
    return dict(orthologs_of_gene)


def ensembl_id(name: str) -> str | None:
    """Returns the Ensembl id within a gene's name, without its version, if there is one."""
    match = ENSEMBL_ID.search(name)
    return match[1].upper() if match else None


def official_symbol(gene_id: str) -> str | None:
    return symbols_by_id("mouse" if gene_id.startswith("ENSMUS") else "human").get(gene_id)


def clear_majority(votes: dict[str, int]) -> str | None:
    """Returns the species that nearly all of the genes vote for, if there are enough of them."""
    species = max(votes, key=votes.__getitem__)
    return species if votes[species] >= max(FEWEST_TELLING_GENES, AGREEMENT * sum(votes.values())) else None


def species_of(symbols: Sequence[str]) -> str | None:
    """Tells the species of some genes by the symbols that only human or only mouse has, or else by their letter case.

    The commonest genes have the same symbols in both, but for the case.
    """
    keys = set(map(key_of, symbols))
    human = keys & known_keys("human")
    mouse = keys & known_keys("mouse")
    if species := clear_majority({"human": len(human - mouse), "mouse": len(mouse - human)}):
        return species
    spelt_as = {species: set(symbols).intersection(symbols_by_id(species).values()) for species in SPECIES}
    in_both = spelt_as["human"] & spelt_as["mouse"]
    species = clear_majority({species: len(spelt - in_both) for species, spelt in spelt_as.items()})
    is_mouse_in_capitals = species == "human" and len(mouse) > len(human)
    return "mouse" if is_mouse_in_capitals else species
