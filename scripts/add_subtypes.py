"""Gives a ready-made atlas its second stage, or a new one. The first stage's weights stay as they are.

subtypes.csv, which is model-labelled, gives the term of each mean profile that is learned from. `is_no_finer_type`
marks those that are none of their term's subtypes. The others of a broad term only teach the splits above it.
A subtype that one study alone attests is kept if curated markers confirm it.

python scripts/add_subtypes.py PUBLIC_DATA lakeloc/cells/ready/human-atlas [LEFT_OUT ...]
"""

import io
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fit_splits import Family, fit_split
from safetensors.numpy import save
from scipy import sparse
from scipy.stats import binom, rankdata

import lakeloc.api  # noqa: F401  (it registers the family whose card is read)
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.second_stage import SPLITS
from lakeloc.cells.model.settings import TINY
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.store.stages import first_stage, with_subtypes
from lakeloc.cells.taxonomy import cell_types, ontology
from lakeloc.cells.taxonomy.lineages import is_kind_of
from lakeloc.cells.training.atlas.reading import linear_profiles
from lakeloc.cells.training.profiles import PROFILES
from lakeloc.lake.models.stored import CARD, README, WEIGHTS, StoredModel, sha256
from lakeloc.lake.records.cards import About
from lakeloc.pipelines.jobfile import read_job
from lakeloc.results.model_card import readme, scores_in_readme
from lakeloc.storage.checksums import checksum

LOG_BASES = {
    np.e: "lung_hlca lung_cellref lung_fibrosis_natri mouse_lung_cellref mouse_lymph_node_stroma_rodda",
    2: """marrow_zhang mouse_marrow_ferchen mouse_rnaseq_celldex mouse_cortex_allen_subclasses mouse_gut_haber
    mouse_nervous_system_zeisel2018 mouse_brain_vessels_vanlandewijk mouse_lung_vessels_he brain_nuclei_habib
    cortex_nuclei_psychencode thalamus_nuclei_allen fetal_midbrain_lamanno""",
}
ONLY_HUMAN = ("CD141-positive", "CD1c-positive", "CD16-", "BEST4")
"""The starts of the terms that are defined by a marker which the mouse's cells lack."""

EPITHELIAL_CELL = "CL:0000066"
"""Its split names no type that tells an organ. What the first stage leaves with it is often a carcinoma."""

MAY_SHIP = ("asctb", "scmayomap")
"""The tables of curated markers whose licences let them choose genes. The others only check the subtypes."""
TERM_OF_CURATED_TYPE = {
    "(?i)follicular cells?$": "thyroid follicular cell",
    "Sensory neuron$": "sensory neuron of dorsal root ganglion",
    "Hormone sensing": "luminal hormone-sensing cell of mammary gland",
    "Papillary fibroblast": "fibroblast of papillary layer of dermis",
    "Peribronchial fibroblasts": "bronchus fibroblast of lung",
    ".*spiny neuron": "medium spiny neuron",
    "Reticular [fF]ibroblast": "fibroblast of the reticular layer of dermis",
    "Ovarian stromal cell": "ovarian fibroblast",
    "Fibro-adipogenic": "skeletal muscle fibroblast",
    "CD8 Central Memory": "central memory CD8-positive, alpha-beta T cell",
}
"""Model-labelled patterns, for the names that match no term."""
HIGH_AMONG_GENES = 0.05
CONFIRMED_BELOW = 0.05
MARKERS_OF_A_TYPE = 20


def first_stage_shares(model):
    """Returns types × genes: each type's share of a cell for each of the model's genes."""
    table = model.table(PROFILES)
    counts = np.zeros((len(model.card.labels), len(model.card.genes)), np.float32)
    positions = pd.Index(model.card.genes).get_indexer(table["symbol"].to_pylist())
    counts[:, positions] = np.stack(table["counts"].to_numpy(zero_copy_only=False)).T
    return counts / counts.sum(1, keepdims=True)


def read_profiles(data, card, left_out):
    """Returns a table of the labelled profiles, and their linear values on the model's genes. NaN is not measured."""
    labelled = pd.read_csv(Path(__file__).with_name("subtypes.csv"), keep_default_na=False)
    labelled = labelled[~labelled[["file", "dataset"]].isin(left_out).any(axis=1)]
    tables = []
    blocks = []
    for file, of_file in labelled.groupby("file"):
        adata = anndata.read_h5ad(next(Path(data).glob(f"*/{file}.h5ad")))
        genes = Genes(list(adata.var_names), list(adata.var_names))
        positions = card.positions_of(genes, genes.species)
        base = next((base for base, files in LOG_BASES.items() if file in files.split()), None)
        for dataset, rows in of_file.groupby("dataset"):
            study = adata[adata.obs["dataset"] == dataset] if dataset else adata
            matrix = sparse.csr_matrix(study.X, dtype=np.float32)
            matrix = linear_profiles(matrix) if dataset else matrix
            values = Cells(matrix, base).onto(positions, len(card.genes)).toarray()
            values /= np.maximum(values.sum(1, keepdims=True), TINY)
            values[:, ~values.any(0)] = np.nan
            labels = study.obs.filter(["cell_type", "cell_type_original"]).astype(str)
            blocks += [values[labels.eq(label).any(axis=1)].mean(0) for label in rows["label"]]
            tables.append(rows.assign(study=file + dataset))
    table = pd.concat(tables, ignore_index=True)
    paths = ([*reversed(cell_types.broader_terms(term)), term] for term in table["term_id"])
    is_kept = [card.species == "human" or not name.startswith(ONLY_HUMAN) for name in table["term"]]
    table["path"] = [path if kept else path[:-1] for path, kept in zip(paths, is_kept, strict=True)]
    return table, np.stack(blocks)


def with_consensus(card, shares, table, values):
    """Adds the first stage's profile of each of its finest types, so that no split lacks one of its outcomes."""
    finest = np.flatnonzero(card.tree.covers.sum(1) == 1)
    terms = [card.label_ids[card.labels[position]] for position in finest]
    paths = [[*reversed(cell_types.broader_terms(term)), term] for term in terms]
    consensus = pd.DataFrame({"study": "first stage", "path": paths, "is_no_finer_type": "", "is_consensus": True})
    table = pd.concat([table.assign(is_consensus=False), consensus], ignore_index=True)
    return table, np.vstack([values, shares[finest]])


def outcome_of(row, broad_term):
    """Returns the class of a profile in a broad type's split: a subtype, the type itself, or None."""
    if broad_term not in row.path:
        return None
    below = row.path[row.path.index(broad_term) + 1 :]
    if below:
        return below[0]
    return broad_term if row.is_no_finer_type else None


def read_curated(data, card):
    """Returns the curated markers: each one's table, term, and position among the model's genes."""
    paths = sorted(Path(data, "markers").glob("*.csv.gz"))
    table = pd.concat([pd.read_csv(path).assign(table=path.name.split(".")[0]) for path in paths], ignore_index=True)
    table = table.dropna(subset=["cell_type", "gene"])
    by_name = table["cell_type"].map({name: ontology.match(name)[0] for name in table["cell_type"].unique()})
    table["term"] = table["cell_type_id"].where(table["cell_type_id"].isin(ontology.terms()), by_name)
    for pattern, name in TERM_OF_CURATED_TYPE.items():
        table.loc[table["cell_type"].str.match(pattern), "term"] = ontology.match(name)[0]

    codes, symbols = table["gene"].str.upper().factorize()
    table["position"] = card.positions_of(Genes(list(symbols), list(symbols)), "human")[codes]
    return table.query("position >= 0").dropna(subset="term")


def markers_of(curated, terms, n_genes):
    """Returns a table of terms × genes, which marks what is listed for each term or for one under it."""
    is_listed = np.zeros((len(terms), n_genes), bool)
    for listed, positions in curated.groupby("term")["position"]:
        is_listed[np.ix_([is_kind_of(listed, term) for term in terms], positions)] = True
    return pd.DataFrame(is_listed, terms)


def profiles_under(table, term):
    """Returns the rows of the profiles that a type's split learns from, each with its outcome."""
    outcomes = [outcome_of(row, term) for row in table.itertuples()]
    rows = table.assign(outcome=outcomes).dropna(subset="outcome")
    # The profiles that are of no subtype have nothing in common, so a trial cannot learn one from the others.
    return rows.assign(is_tested=(rows["outcome"] != term) & ~rows["is_consensus"])


def unconfirmed(family, is_listed):
    """Yields the outcomes that one study alone attests, unless their curated markers stand out in its profiles."""
    for outcome, scores in zip(family.outcomes, family.marker_scores, strict=True):
        is_own = family.rows["outcome"] == outcome
        if family.rows["study"][is_own].nunique() > 1 or family.rows["is_consensus"][is_own].any():
            continue
        ranks = rankdata(-scores)[is_listed.loc[outcome] & family.is_measured[is_own].any(0)]
        n_high = np.sum(ranks <= HIGH_AMONG_GENES * len(scores))
        if binom.sf(n_high - 1, len(ranks), HIGH_AMONG_GENES) > CONFIRMED_BELOW:
            print(f"{ontology.name_of(outcome)} is not confirmed: {n_high} of {len(ranks)} curated markers are high.")
            yield outcome


def fit_second_stage(model, table, values, curated):
    """Returns the table of splits, and that of the markers of the types which they add."""
    card = model.card
    shares = first_stage_shares(model)
    position_of_term = {card.label_ids[name]: position for position, name in enumerate(card.labels)}
    table, values = with_consensus(card, shares, table, values)
    nearest = table["path"].explode().map(position_of_term).groupby(level=0).last()
    of_no_type = np.median(shares, axis=0)
    usual_shares = np.vstack([shares, of_no_type / of_no_type.sum()])[nearest.fillna(-1).astype(int)]
    terms = sorted({term for path in table["path"] for term in path})
    is_listed = markers_of(curated, terms, len(card.genes))
    is_preferred = markers_of(curated[curated["table"].isin(MAY_SHIP)], terms, len(card.genes))
    occurrence = cell_types.TissueTable.read().occurrence

    splits = []
    markers = {}
    for term in sorted(terms, key=lambda term: len(cell_types.broader_terms(term))):
        rows = profiles_under(table, term)
        if rows["outcome"].nunique() < 2:
            continue
        doubted = set(unconfirmed(Family.of(rows, values[rows.index], usual_shares[rows.index]), is_listed))
        # The split still learns them, so that their cells keep the broad name, and go to no other subtype.
        for row in rows.index[rows["outcome"].isin(doubted)]:
            table.at[row, "path"] = [*reversed(cell_types.broader_terms(term)), term]
        unnamed = doubted | {term}
        if term == EPITHELIAL_CELL:
            unnamed |= {other for other in rows["outcome"] if occurrence(other).tells_tissue}
        if unnamed.issuperset(rows["outcome"]):
            continue

        family, split = fit_split(rows, values[rows.index], usual_shares[rows.index], is_preferred, shares)
        split["outcomes"] = [term if other in unnamed else other for other in family.outcomes]
        splits.append({"term_id": term} | split)
        for outcome, scores in zip(family.outcomes, family.marker_scores, strict=True):
            if outcome in split["outcomes"] and outcome not in position_of_term and outcome != term:
                for rank, gene in enumerate(np.argsort(-scores)[:MARKERS_OF_A_TYPE], start=1):
                    marker = {"gene": card.genes[gene], "rank": rank, "score": float(scores[gene])}
                    markers[outcome, rank] = {"label": ontology.name_of(outcome)} | marker
    return pa.Table.from_pylist(splits), list(markers.values())


def as_parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def add_subtypes(data, folder, *left_out):
    """Rewrites the model in a folder. `left_out` names files or datasets of profiles that it must not learn from."""
    model = first_stage(StoredModel.at(str(folder)))
    profiles = read_profiles(data, model.card, left_out)
    splits, new_markers = fit_second_stage(model, *profiles, read_curated(data, model.card))
    markers = model.table("markers")
    old_markers = [row for row in markers.to_pylist() if row["label"] in model.card.labels]
    files = {
        f"{SPLITS}.parquet": as_parquet(splits),
        "markers.parquet": as_parquet(pa.Table.from_pylist(old_markers + new_markers, markers.schema)),
    }
    # A model is known by the hash of its weights, which must therefore change with the second stage.
    files[WEIGHTS] = save(model.arrays(), {SPLITS: sha256(files[f"{SPLITS}.parquet"])})
    fields = {
        "about": About(**read_job(f"train-{model.card.name}")["about"]),
        "tables": [*model.card.tables, SPLITS],
        "checksums": model.card.checksums | {name: checksum(content) for name, content in files.items()},
        "weights_sha256": sha256(files[WEIGHTS]),
    }
    card = with_subtypes(model.card, splits).model_copy(update=fields)
    files |= {CARD: card.encoded(), README: readme(card, "\n".join(scores_in_readme(model))).encode()}
    for name, content in files.items():
        Path(folder, name).write_bytes(content)
    print(f"{card.name} has {len(card.labels)} types, and {splits.num_rows} splits.")


if __name__ == "__main__":
    add_subtypes(*sys.argv[1:])
