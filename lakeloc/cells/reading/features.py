"""What a file's table of features says: which are genes, what they are called, and of which species."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.store import genes as gene_names
from lakeloc.cells.store.genes import Genes
from lakeloc.contracts import InputError, short_list
from lakeloc.lake.datasets import match_column

GENE_EXPRESSION = "Gene Expression"
MONTH = "(?:Jan|Feb|M[aä]r|Mrz|Apr|Ma[yi]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
NUMERIC_DATE = r"\d{4}-\d\d-\d\d( .*)?|\d\d?[/.]\d\d?[/.]\d{2,4}"
EXCEL_DATE = re.compile(rf"\d\d?[-. /]+{MONTH}(-\d+)?|{MONTH}-\d\d|{NUMERIC_DATE}", re.IGNORECASE)
BY_CHANCE = 0.05  # of any list of short names, a few are some gene's
FEWEST_TELLING_GENES, AGREEMENT = 5, 0.9


@dataclass(frozen=True)
class Features:
    kept: np.ndarray
    """The positions of the genes among the file's features."""
    names: list[str]
    genes: Genes
    id_type: str
    species: str | None
    notes: list[str]
    warnings: list[str]


def gene_positions(var: pd.DataFrame) -> np.ndarray:
    """Antibodies, guides and peaks are left out: some bear a gene's name."""
    for wanted in ("feature_types", "feature_type"):  # CELLxGENE keeps the biotype under the second
        if (column := match_column(wanted, var.columns)) and (is_gene := var[column] == GENE_EXPRESSION).any():
            return np.flatnonzero(is_gene)
    return np.arange(len(var))


def read_features(var: pd.DataFrame, sample: sparse.csr_matrix | None = None, genome: str | None = None) -> Features:
    """`sample` holds some cells, to tell which of several genomes they are of."""
    notes: list[str] = []
    warnings: list[str] = []
    kept = gene_positions(var)
    if len(kept) < len(var):
        notes.append(f"{len(var) - len(kept):,} features that are not genes are left out")
    kept = _one_genome(var, kept, sample, genome, warnings)
    var = var.iloc[kept]
    index = [str(name) for name in var.index]
    examples = short_list(index, 3)
    columns = (_text(var[column]) for column in var.columns if var[column].dtype.kind == "O")
    texts = [index, *filter(_mostly_distinct, columns)]
    id_texts = max(texts, key=lambda names: sum(bool(gene_names.ensembl_id(name)) for name in names[:2000]))
    ids = [gene_names.ensembl_id(name) for name in id_texts]
    symbol_texts = max(texts, key=lambda names: len(set(filter(gene_names.is_known_symbol, names[:2000]))))
    if not any(ids) and gene_names.recognised_share(symbol_texts) < BY_CHANCE:
        symbol_texts = next((names for names in texts if not all(map(str.isdigit, names))), [])
        if not symbol_texts:
            raise InputError(f"its genes are named only by number ({examples}). Name them by symbol or Ensembl id.")
    symbols = [gene_names.own_symbol(name) for name in symbol_texts]
    genes = Genes.named(ids, symbols)
    if gene_names.recognised_share(genes.symbols) < BY_CHANCE:
        warnings.append(f"no gene is recognised as human or mouse ({examples}); they match only by exact name.")
    if dates := [name for name in symbol_texts if EXCEL_DATE.fullmatch(name)]:
        cause = f"{len(dates)} gene symbols look like Excel's dates ({short_list(dates, 4)})."
        warnings.append(f"{cause} A gene_map can restore them.")
    if repeats := len(genes) - len(set(map(gene_names.key_of, genes.symbols))):
        notes.append(f"{repeats:,} duplicate genes are summed")
    kinds = [kind for kind, present in (("Ensembl ids", any(ids)), ("symbols", any(symbols))) if present]
    return Features(kept, index, genes, " and ".join(kinds), _species(ids, genes), notes, warnings)


def _text(column: pd.Series) -> list[str]:
    return [value if isinstance(value, str) else "" for value in column]


def _mostly_distinct(names: list[str]) -> bool:
    """Tells a column of names from one of categories."""
    return 4 * len(set(map(gene_names.key_of, names))) > 3 * sum(map(bool, names))


def _one_genome(
    var: pd.DataFrame, kept: np.ndarray, sample: sparse.csr_matrix | None, wanted: str | None, warnings: list[str]
) -> np.ndarray:
    """Two species' genes share symbols, and must not be summed."""
    if column := match_column("genome", var.columns):
        genomes = np.array(_text(var[column]))[kept]
    else:
        prefixes = (gene_names.GENOME_PREFIX.match(str(name)) for name in var.index)
        genomes = np.array([match[1] if match else "" for match in prefixes])[kept]
    present = sorted(set(genomes.tolist()) - {""})
    if wanted and present and wanted not in present:
        raise InputError(f"it has no genome {wanted!r}. Set genome to one of: {short_list(present)}.")
    if len(present) < 2:
        return kept
    if wanted is None:
        totals = np.ones(len(kept)) if sample is None else np.asarray(sample.sum(0)).ravel()[kept]
        wanted = max(present, key=lambda name: totals[genomes == name].sum())
        choice = f"of its genomes ({short_list(present)}), {wanted} has the most counts and is read."
        warnings.append(f"{choice} --set genome=NAME picks another.")
    return kept[genomes == wanted]


def _species(ids: list[str | None], genes: Genes) -> str | None:
    by_prefix = {"ENSG": "human", "ENSMUSG": "mouse"}
    votes = Counter(by_prefix.get(gene_id[:-11], gene_id[:-11]) for gene_id in ids if gene_id)
    if not votes:
        keys = set(map(gene_names.key_of, genes.symbols))
        human, mouse = (keys & gene_names.known_keys(species) for species in gene_names.SPECIES)
        votes = Counter(human=len(human - mouse), mouse=len(mouse - human))
    species, count = votes.most_common(1)[0]
    return species if count >= FEWEST_TELLING_GENES and count >= AGREEMENT * votes.total() else None
