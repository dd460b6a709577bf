"""From a file's names of features to genes' names: the decoration that they share is found, and taken off."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from lakeloc.cells.biology.gene_tables import ENSEMBL_ID, SPECIES, ensembl_id, key_of, known_keys, other_names
from lakeloc.tabular.sampling import evenly_spaced

TOKEN = re.compile(r"[^-_|:.;/ ()]+")
NAMES_JUDGED = 2000
PLAIN_FRACTION = 0.25  # a list in which this many names are genes as they stand has no decoration
MOST_PREFIX_TOKENS = 4
MOST_TOKENS_IN_A_SYMBOL = 3
FEWEST_MARKED = 3

Tokens = list[re.Match[str]]
"""The pieces of one name between its punctuation."""


def symbol_in(name: str) -> str:
    """Returns the symbol in a name, which may also hold an id: `INS` for `INS_ENSG00000254647`."""
    return ENSEMBL_ID.sub("", name).strip("_|:()- ")


def is_known_symbol(name: str) -> bool:
    return key_of(symbol_in(name)) in known_keys()


def _is_plain_gene_name(name: str) -> bool:
    """Returns whether a name is a known symbol or an Ensembl id as it stands."""
    return key_of(name) in known_keys() or bool(ENSEMBL_ID.match(name)) or is_known_symbol(name)


def entrez_species(names: Sequence[str]) -> str | None:
    """Returns the species whose Entrez ids the names are, if they are such ids."""
    numbers = {int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 12}
    if 2 * len(numbers) <= len(names):
        return None
    # Numbers that count the rows are no ids, though most small numbers are some gene's.
    if max(numbers) - min(numbers) < 2 * len(numbers):
        return None

    fractions = {}
    for species in SPECIES:
        known = other_names(species)
        fractions[species] = sum(name in known for name in names) / len(names)
    best = max(fractions, key=fractions.__getitem__)
    return best if fractions[best] >= 0.7 else None


def recognised_fraction(names: Sequence[str]) -> float:
    """Returns the fraction of the names that are known genes, once their decoration is taken off."""
    if entrez_species(names):
        return 1
    subsample = evenly_spaced(names, NAMES_JUDGED)
    n_recognised = sum(map(_is_plain_gene_name, strip_decoration(subsample).names))
    return n_recognised / max(1, len(subsample))


@dataclass(frozen=True)
class StrippedNames:
    """The names of features, without the prefixes and suffixes that they share."""

    names: list[str]
    prefixes: list[str]
    """Each name's prefix, usually a genome, if most names have one of a few. Otherwise it is empty."""


@dataclass(frozen=True)
class _Decoration:
    """The prefix and suffix around the gene in most names of a list."""

    n_prefix_tokens: int
    n_suffix_tokens: int
    separator: str
    """The character that follows the gene."""

    def split(self, name: str) -> tuple[str, str]:
        """Returns the prefix and the gene of one name."""
        tokens = _tokenise(name)
        start = self.n_prefix_tokens
        if len(tokens) <= start:
            return "", name

        prefix = _text_of_tokens(tokens, 0, start) if start else ""
        if self.separator not in ("", "-", "."):  # no symbol holds it, so the suffixes may differ in length
            after_prefix = name[tokens[start].start() :]
            return prefix, after_prefix.partition(self.separator)[0]
        stop = max(start + 1, len(tokens) - self.n_suffix_tokens)
        return prefix, _text_of_tokens(tokens, start, stop)


def strip_decoration(names: Sequence[str]) -> StrippedNames:
    """Returns the genes in decorated names: `GRCh38-HLA-DRA` and `HLA-DRA|NM_019111.4|Reference_end` are `HLA-DRA`."""
    decoration = _detect_decoration(evenly_spaced(names, NAMES_JUDGED))
    if decoration is None:
        return StrippedNames(list(names), [""] * len(names))

    genes = []
    prefixes = []
    for name in names:
        prefix, gene = decoration.split(name)
        genes.append(gene)
        prefixes.append(prefix)
    return StrippedNames(genes, _keep_common_prefixes(prefixes))


def _detect_decoration(names: Sequence[str]) -> _Decoration | None:
    """Returns the decoration that leaves the most known genes, or None if the names are plain or none leaves enough."""
    enough = PLAIN_FRACTION * len(names)
    if sum(map(_is_plain_gene_name, names)) >= enough:
        return None

    tokenised = [_tokenise(name) for name in names]
    starts = range(MOST_PREFIX_TOKENS + 1)
    matches = {start: _genes_starting_at(tokenised, start) for start in starts}

    def count_distinct_genes(start: int) -> int:
        return len({_text_of_tokens(tokens, start, stop) for tokens, stop in matches[start]})

    n_genes = {start: count_distinct_genes(start) for start in starts}
    best_start = max(n_genes, key=n_genes.__getitem__)
    if n_genes[best_start] < max(2, enough):
        return None

    suffix_lengths = Counter[int]()
    separators = Counter[str]()
    for tokens, stop in matches[best_start]:
        last_of_gene = tokens[stop - 1]
        after_gene = last_of_gene.string[last_of_gene.end() :]
        suffix_lengths[len(tokens) - stop] += 1
        separators[after_gene[:1]] += 1
    return _Decoration(best_start, suffix_lengths.most_common(1)[0][0], separators.most_common(1)[0][0])


def _keep_common_prefixes(prefixes: list[str]) -> list[str]:
    """Returns the prefixes with the rare ones blanked, or with all blanked unless most names have a common one."""
    counts = Counter(prefixes)
    fewest = max(2, len(prefixes) / 20)
    common = {prefix for prefix, count in counts.items() if prefix and count >= fewest}
    if sum(counts[prefix] for prefix in common) < 0.7 * len(prefixes):
        return [""] * len(prefixes)
    return [prefix if prefix in common else "" for prefix in prefixes]


def _tokenise(name: str) -> Tokens:
    return list(TOKEN.finditer(name))


def _text_of_tokens(tokens: Tokens, start: int, stop: int) -> str:
    """Returns the part of a name that a range of its tokens covers, with the punctuation between them."""
    name = tokens[0].string
    return name[tokens[start].start() : tokens[stop - 1].end()]


def _genes_starting_at(tokenised: list[Tokens], start: int) -> list[tuple[Tokens, int]]:
    """Returns each name in which a known gene starts at this token, with the stop of the longest such gene's tokens."""
    matches = []
    for tokens in tokenised:
        furthest_stop = min(len(tokens), start + MOST_TOKENS_IN_A_SYMBOL)
        for stop in range(furthest_stop, start, -1):
            text = _text_of_tokens(tokens, start, stop)
            if key_of(text) in known_keys() or ENSEMBL_ID.fullmatch(text):
                matches.append((tokens, stop))
                break
    return matches


@cache
def _parts_of_symbols() -> frozenset[str]:
    """Returns the pieces of all hyphenated symbols, such as the MT of MT-CO1 and the AS1 of MYC-AS1."""
    return frozenset(part for key in known_keys() if "-" in key for part in key.split("-"))


def marked_non_genes(names: Sequence[str]) -> set[int]:
    """Returns the positions of features that are named after genes, but marked as others: `AB_CD4`, `CD4-PROT`."""
    marked: set[int] = set()
    for (prefix, suffix), members in _group_by_mark(names).items():
        mark = prefix or suffix
        is_part_of_gene = mark.isdigit() or ensembl_id(mark) or mark in known_keys() or mark in _parts_of_symbols()
        if is_part_of_gene or not FEWEST_MARKED <= len(members) < len(names) / 2:
            continue
        n_named_after_genes = sum(map(_names_a_human_gene, members.values()))
        if 2 * n_named_after_genes > len(members):
            marked.update(members)
    return marked


def _group_by_mark(names: Sequence[str]) -> dict[tuple[str, str], dict[int, str]]:
    """Groups the unknown names by their first token, as `(prefix, "")`, and by their last, as `("", suffix)`.

    A group maps the position of each member to the rest of its name.
    """
    groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for position, name in enumerate(names):
        if key_of(name) in known_keys():
            continue
        tokens = _tokenise(name)
        if len(tokens) < 2:
            continue
        prefix = tokens[0].group()
        suffix = tokens[-1].group()
        groups[key_of(prefix), ""][position] = _text_of_tokens(tokens, 1, len(tokens))
        if not suffix[-1].isdigit():  # that would number a copy
            groups["", key_of(suffix)][position] = _text_of_tokens(tokens, 0, len(tokens) - 1)
    return groups


def _names_a_human_gene(text: str) -> bool:
    """Returns whether a text is a human gene in capitals, as antibodies are named, for mice too.

    `Acta2` in `MOUSE_Acta2` is a gene of a second species.
    """
    is_known = key_of(text) in known_keys() or key_of(text) in other_names("human")
    return is_known and len(text) > 2 and text[:2].isupper() and text[:2].isalpha()
