"""What a file's table of features says: which are genes, what they are called, and of which species."""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.biology import gene_tables
from lakeloc.cells.biology.gene_tables import ensembl_id, key_of
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.formats import gene_names
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import match_column

GENE_EXPRESSION = "Gene Expression"
RHAPSODY_ANTIBODY = re.compile(r"[|.-]pAbO$")
CONTROL_PROBE = re.compile(  # of CosMx, MERSCOPE and Xenium
    r"(NegPrb|Negative|SystemControl|FalseCode|Blank)[-_. ]?\d+$|NegControl(Probe|Codeword)|UnassignedCodeword", re.I
)
ENTREZ_HEADER = re.compile("entrez|ncbi|gene.?id", re.IGNORECASE)
MONTH = "(?:Jan|Feb|M[aä]r|Mrz|Apr|Ma[yi]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
NUMERIC_DATE = r"\d{4}-\d\d-\d\d( .*)?|\d\d?[/.]\d\d?[/.]\d{2,4}"
EXCEL_DATE = re.compile(rf"\d\d?[-. /]+{MONTH}(-\d+)?|{MONTH}-\d\d|{NUMERIC_DATE}", re.IGNORECASE)
BY_CHANCE = 0.05  # of any list of short names, a few are some gene's
NAMES_TO_FIND_THE_COLUMN = 2000
SMALLEST_SPECIES = 0.1  # of the genes that are read; a virus's genome has fewer


@dataclass(frozen=True)
class Features:
    """The genes among a file's features, and what the user is told about them."""

    kept: np.ndarray
    """The positions of the genes among the file's features."""
    recognised: np.ndarray
    """The positions of the known genes, or of all genes if few are known."""
    names: list[str]
    """The genes' names as the file has them."""
    ids: list[str | None]
    """Their Ensembl ids, where the file has those."""
    genes: Genes
    id_type: str
    species: str | None
    notes: list[str]
    warnings: list[str]
    foreign: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The positions of another species' genes, which are not read."""


_last_read: dict[object, Features] = {}
_last_read_lock = threading.Lock()


def read_features(var: pd.DataFrame, sample: sparse.csr_matrix | None = None, genome: str | None = None) -> Features:
    """Returns the genes in a table of features. The cells in `sample` tell which of several genomes to read.

    The last result is cached: a study's files mostly have the same table, and reading it takes longer than a small
    file's cells do.
    """
    hashes = pd.util.hash_pandas_object(var.astype(str)).to_numpy().tobytes()
    dtype_kinds = tuple(dtype.kind for dtype in var.dtypes)
    cache_key = (hashes, tuple(var.columns), dtype_kinds, genome)

    with _last_read_lock:
        if cache_key in _last_read:
            return _last_read[cache_key]
        features, has_one_genome = _read_features_uncached(var, sample, genome)
        if has_one_genome:  # otherwise the result depends on the cells
            _last_read.clear()
            _last_read[cache_key] = features
        return features


def _read_features_uncached(
    var: pd.DataFrame, sample: sparse.csr_matrix | None, wanted_genome: str | None
) -> tuple[Features, bool]:
    """Returns the genes in a table of features, and whether the table has only one genome."""
    kept = _declared_genes(var)
    if not len(kept):
        raise InputError("it has antibodies, and no genes. Give the matrix of gene expression.")

    # Find the names.
    file_names = [str(name) for name in var.index[kept]]
    name_columns = [gene_names.strip_decoration(names) for names in [file_names, *_other_name_columns(var, kept)]]
    ids, symbols, entrez_species = _ids_and_symbols([column.names for column in name_columns])
    prefixes = _first_prefixes(name_columns)

    # Leave out what only the names show to be no gene.
    notes = []
    is_gene = _mask_of_genes(prefixes, ids, symbols)
    n_non_genes = len(var) - is_gene.sum()
    if n_non_genes:
        examples = short_list(var.index.delete(kept[is_gene]), 3)
        notes.append(f"{n_non_genes:,} features that are not genes are left out ({examples})")

    # Keep one genome.
    genome_column = match_column("genome", var.columns)
    genomes = np.array(_as_strings(var[genome_column]))[kept] if genome_column else prefixes
    genomes = np.where(is_gene, genomes, "")
    totals = np.ones(len(kept)) if sample is None else np.asarray(sample.sum(0)).ravel()[kept]
    is_in_genome, warnings = _mask_of_one_genome(genomes, totals, wanted_genome)
    has_one_genome = len(_distinct_genomes(genomes)) < 2

    chosen = np.flatnonzero(is_gene & is_in_genome).tolist()
    features = _describe_genes(
        kept=kept[chosen],
        file_names=[file_names[position] for position in chosen],
        ids=[ids[position] for position in chosen],
        symbols=[symbols[position] for position in chosen],
        entrez_species=entrez_species,
    )
    foreign = kept[is_gene & ~is_in_genome]
    if len(foreign) >= SMALLEST_SPECIES * len(chosen):
        features = replace(features, foreign=foreign)
    return replace(features, notes=notes + features.notes, warnings=warnings + features.warnings), has_one_genome


def _describe_genes(
    kept: np.ndarray, file_names: list[str], ids: list[str | None], symbols: list[str], entrez_species: str | None
) -> Features:
    """Returns the chosen genes with their species, and with notes and warnings on their names."""
    bare_symbols = [gene_names.symbol_in(name) for name in symbols]
    genes = Genes.named(ids, bare_symbols)
    known_keys = gene_tables.known_keys()
    is_known = np.array([bool(gene_id) or key in known_keys for gene_id, key in zip(ids, genes.keys, strict=True)])
    few_are_known = is_known.mean() < BY_CHANCE
    species = entrez_species or _detect_species(ids, genes)

    warnings = []
    if few_are_known:
        examples = short_list(file_names, 3)
        warnings.append(f"no gene is recognised as human or mouse ({examples}); they match only by exact name.")
    dates = [name for name in symbols if EXCEL_DATE.fullmatch(name)]
    if dates:
        cause = f"{len(dates)} gene symbols look like Excel's dates ({short_list(dates, 4)})."
        warnings.append(f"{cause} A gene_map can restore them.")

    notes = []
    n_duplicates = len(genes) - len(set(genes.keys))
    if n_duplicates:
        notes.append(f"{n_duplicates:,} duplicate genes are summed")
    if species in gene_tables.SPECIES and not is_known.all():
        notes += _notes_on_outdated_symbols(genes)

    id_types = []
    if any(ids):
        id_types.append("Ensembl ids")
    if any(bare_symbols):
        id_types.append("Entrez ids" if entrez_species else "symbols")

    return Features(
        kept=kept,
        recognised=kept if few_are_known else kept[is_known],
        names=file_names,
        ids=ids,
        genes=genes,
        id_type=" and ".join(id_types),
        species=species,
        notes=notes,
        warnings=warnings,
    )


def _declared_genes(var: pd.DataFrame) -> np.ndarray:
    """Returns the positions of the features that the file calls genes.

    Antibodies, guides, peaks and control probes are left out: some bear a gene's name.
    """
    for wanted in ("feature_types", "feature_type"):  # CELLxGENE keeps the biotype under the second
        if column := match_column(wanted, var.columns):
            is_gene = var[column] == GENE_EXPRESSION
            if is_gene.any():
                return np.flatnonzero(is_gene)
    names = map(str, var.index)
    return np.flatnonzero([not (RHAPSODY_ANTIBODY.search(name) or CONTROL_PROBE.match(name)) for name in names])


def _other_name_columns(var: pd.DataFrame, rows: np.ndarray) -> list[list[str]]:
    """Returns these rows of each column that may name the genes too: text or Entrez ids, and mostly distinct."""
    columns = []
    for header in var.columns:
        if var[header].dtype.kind == "O" or ENTREZ_HEADER.search(str(header)):
            names = _as_strings(var[header].iloc[rows])
            if _are_mostly_distinct(names):
                columns.append(names)
    return columns


def _as_strings(column: pd.Series) -> list[str]:
    """Returns a column's texts and integers as text, and "" for any other value."""
    return [str(value) if isinstance(value, str | int) else "" for value in column.tolist()]


def _are_mostly_distinct(names: list[str]) -> bool:
    """Returns whether over three quarters of the texts differ, which tells names from categories."""
    n_filled = sum(map(bool, names))
    return n_filled > 0 and 4 * len(set(map(key_of, names))) > 3 * n_filled


def _ids_and_symbols(columns: list[list[str]]) -> tuple[list[str | None], list[str], str | None]:
    """Returns the Ensembl ids and the symbols, from whichever columns hold them.

    The third result is the species, if the symbols come from Entrez ids.
    """
    id_column = max(columns, key=_count_ensembl_ids)
    ids = [ensembl_id(name) for name in id_column]
    symbols = max(columns, key=_count_known_symbols)
    if any(ids) or sum(map(gene_names.is_known_symbol, symbols)) >= BY_CHANCE * len(symbols):
        return ids, symbols, None

    for names in columns:
        if species := gene_names.entrez_species(names):
            symbol_by_id = gene_tables.other_names(species)
            return ids, [symbol_by_id.get(name, name) for name in names], species

    for names in columns:
        if not all(map(str.isdigit, names)):
            return ids, names, None
    examples = short_list(columns[0], 3)
    raise InputError(f"its genes are named only by number ({examples}). Name them by symbol, Ensembl or Entrez id.")


def _count_ensembl_ids(names: list[str]) -> int:
    """Returns how many of a column's first names hold an Ensembl id."""
    return sum(bool(ensembl_id(name)) for name in names[:NAMES_TO_FIND_THE_COLUMN])


def _count_known_symbols(names: list[str]) -> int:
    """Returns how many distinct known symbols are among a column's first names."""
    return len({name for name in names[:NAMES_TO_FIND_THE_COLUMN] if gene_names.is_known_symbol(name)})


def _first_prefixes(name_columns: list[gene_names.StrippedNames]) -> np.ndarray:
    """Returns each feature's prefix, usually a genome, from the first column that has any. Otherwise all are ""."""
    for column in name_columns:
        if any(column.prefixes):
            return np.array(column.prefixes)
    return np.array(name_columns[0].prefixes)


def _mask_of_genes(prefixes: np.ndarray, ids: list[str | None], symbols: list[str]) -> np.ndarray:
    """Returns which features are genes: not those without the others' prefix, nor those with a mark and no id."""
    is_gene = (prefixes != "") | (prefixes == "").all()
    marked = [position for position in gene_names.marked_non_genes(symbols) if not ids[position]]
    is_gene[marked] = False
    return is_gene


def _distinct_genomes(genomes: np.ndarray) -> list[str]:
    return sorted(set(genomes.tolist()) - {""})


def _mask_of_one_genome(genomes: np.ndarray, totals: np.ndarray, wanted: str | None) -> tuple[np.ndarray, list[str]]:
    """Returns which features are of the wanted genome, or else of the one with the most counts, and a warning then.

    Two species' genes share symbols, and must not be summed.
    """
    present = _distinct_genomes(genomes)
    if wanted and present and wanted not in present:
        raise InputError(f"it has no genome {wanted!r}. Set genome to one of: {short_list(present)}.")
    if len(present) < 2:
        return np.ones(len(genomes), bool), []
    if wanted is not None:
        return genomes == wanted, []

    largest = max(present, key=lambda name: totals[genomes == name].sum())
    choice = f"of its genomes ({short_list(present)}), {largest} has the most counts and is read."
    return genomes == largest, [f"{choice} --set genome=NAME picks another."]


def _notes_on_outdated_symbols(genes: Genes) -> list[str]:
    """Returns notes on how many former symbols match today's, and on those that could mean several genes."""
    n_updated = 0
    ambiguous = []
    for symbol, key, current_key in zip(genes.symbols, genes.keys, genes.current_keys, strict=True):
        if current_key == key:
            continue
        if current_key == gene_tables.AMBIGUOUS:
            ambiguous.append(symbol)
        else:
            n_updated += 1

    notes = []
    if n_updated:
        notes.append(f"{n_updated:,} outdated symbols match today's")
    if ambiguous:
        examples = short_list(ambiguous, 3)
        notes.append(f"of the old symbols, {len(ambiguous):,} could mean several genes, and match none ({examples})")
    return notes


def _detect_species(ids: list[str | None], genes: Genes) -> str | None:
    """Returns the species of a clear majority of the Ensembl ids, or else that of the symbols."""
    species_by_prefix = {"ENSG": "human", "ENSMUSG": "mouse"}
    prefixes = (gene_id[:-11] for gene_id in ids if gene_id)  # an id ends in 11 digits
    votes = Counter(species_by_prefix.get(prefix, prefix) for prefix in prefixes)
    return (gene_tables.clear_majority(votes) if votes else None) or genes.species
