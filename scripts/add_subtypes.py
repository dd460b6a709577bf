"""Gives a ready-made atlas its second stage, or a new one. The first stage's weights stay as they are.

subtypes.csv, which is model-labelled, gives the term of each mean profile that is learned from. `is_no_finer_type`
marks those that are none of their term's subtypes. The others of a broad term only teach the splits above it.

python scripts/add_subtypes.py PUBLIC_DATA lakeloc/cells/ready/human-atlas
"""

import io
import sys
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import lakeloc.api  # noqa: F401  (it registers the family whose card is read)
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.second_stage import SPLITS
from lakeloc.cells.model.settings import INPUT_LENGTH, TINY
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.store.stages import first_stage, with_subtypes
from lakeloc.cells.taxonomy import cell_types, ontology
from lakeloc.cells.training.atlas.reading import linear_profiles
from lakeloc.cells.training.profiles import PROFILES, round_robin_genes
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

LOG_SCALE = 2e4
STUDY_PENALTY = 0.2
TYPE_PENALTY = 0.1
ROUNDS_OF_FILLING = 12
VARIANCE_FLOOR = 0.05
GENES_OF_AN_OUTCOME = 100
MOST_GENES = 800
CELLS_OF_AN_OUTCOME = 500
FEWEST_CELLS = 2500
DEPTHS = (150, 6000)
MOST_AMBIENT = 0.2
JITTER = (0.4, 1.0)
PANEL_SHARE = 0.3
SMALLEST_PANEL = 0.05
LOWEST_PEAK = 2e-5
INVERSE_PENALTY = 0.01
MARKERS_OF_A_TYPE = 20


def first_stage_shares(model):
    """Returns types × genes: each type's share of a cell for each of the model's genes."""
    table = model.table(PROFILES)
    counts = np.zeros((len(model.card.labels), len(model.card.genes)), np.float32)
    positions = pd.Index(model.card.genes).get_indexer(table["symbol"].to_pylist())
    counts[:, positions] = np.stack(table["counts"].to_numpy(zero_copy_only=False)).T
    return counts / counts.sum(1, keepdims=True)


def read_profiles(data, card):
    """Returns a table of the labelled profiles, and their linear values on the model's genes. NaN is not measured."""
    labelled = pd.read_csv(Path(__file__).with_name("subtypes.csv"), keep_default_na=False)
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
            blocks += [values[study.obs["cell_type"] == label].mean(0) for label in rows["label"]]
            tables.append(rows.assign(study=file + dataset))
    table = pd.concat(tables, ignore_index=True)
    paths = ([*reversed(cell_types.broader_terms(term)), term] for term in table["term_id"])
    is_kept = [card.species == "human" or not name.startswith(ONLY_HUMAN) for name in table["term"]]
    table["path"] = [path if kept else path[:-1] for path, kept in zip(paths, is_kept, strict=True)]
    return table, np.stack(blocks)


def outcome_of(row, broad_term):
    """Returns the subtype of a broad type under which a profile lies, or that type if it is none of them, or None."""
    if broad_term not in row.path:
        return None
    below = row.path[row.path.index(broad_term) + 1 :]
    if below:
        return below[0]
    return broad_term if row.is_no_finer_type else None


@dataclass(frozen=True)
class Family:
    """The profiles under one broad type, as logarithms from which each study's own bias has been taken."""

    logs: np.ndarray
    biases: np.ndarray
    """Studies × genes."""
    is_measured: np.ndarray

    @classmethod
    def of(cls, rows, values, usual_shares):
        """Explains each profile's departure from the first stage's as that of its study, and those of its terms.

        A study's bias thus comes from all its types, and a gene that it lacks is filled in from the other studies.
        """
        is_measured = ~np.isnan(values)
        scales = (usual_shares * is_measured).sum(1, keepdims=True)
        usual = np.log1p(LOG_SCALE * usual_shares)
        departures = np.log1p(LOG_SCALE * scales * np.nan_to_num(values)) - usual

        of_studies = pd.get_dummies(rows["study"]).to_numpy(np.float32)
        of_terms = rows["path"].str.join("|").str.get_dummies().to_numpy(np.float32)
        design = np.hstack([of_studies, of_terms])
        penalties = np.repeat([STUDY_PENALTY, TYPE_PENALTY], [of_studies.shape[1], of_terms.shape[1]])
        solver = np.linalg.solve(design.T @ design + np.diag(penalties), design.T).astype(np.float32)
        departures *= is_measured
        for _ in range(ROUNDS_OF_FILLING):
            effects = solver @ departures
            departures = np.where(is_measured, departures, of_terms @ effects[of_studies.shape[1] :])
        biases = effects[: of_studies.shape[1]]
        return cls((usual + departures - is_measured * (of_studies @ biases)).clip(0), biases, is_measured)

    def marker_scores(self, members):
        """Returns outcomes × genes: how far a gene stands above the other outcomes, against its spread within each."""
        means = members @ self.logs
        spread = np.sqrt((members @ self.logs**2 - means**2).mean(0) + VARIANCE_FLOOR)
        others = (means.sum(0) - means) / (len(means) - 1)
        n_measured = (members > 0).astype(np.float32) @ self.is_measured
        return (means - others) / spread * (n_measured + 0.5) / (n_measured + 1.5)


def simulate(shares, biases, ambient, rng):
    """Returns a cell's counts for each row of shares, as another study might have them, and the genes it measured."""

    def per_cell(low=0, high=1):
        return rng.uniform(low, high, (len(shares), 1)).astype(np.float32)

    def rows_of(table):
        return table[rng.integers(len(table), size=len(shares))]

    rates = shares + per_cell(0, MOST_AMBIENT) * rows_of(ambient)
    logs = per_cell(*JITTER) * rng.standard_normal(shares.shape, np.float32) + per_cell() * rows_of(biases)
    panel_sizes = np.where(per_cell() < PANEL_SHARE, SMALLEST_PANEL ** per_cell(), 1)
    measured = rng.random(shares.shape, np.float32) < panel_sizes
    depths = np.exp(per_cell(*np.log(DEPTHS))) / np.sqrt(panel_sizes)
    return rng.poisson(depths * rates * np.exp(logs) * measured).astype(np.float32), measured


def unit_rows(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(TINY)


def fit_split(family, members, genes, ambient, rng):
    """Returns the weights of a logistic regression on simulated cells, of which each outcome has as many."""
    shares = np.expm1(family.logs[:, genes]) / LOG_SCALE
    means = members @ shares
    gene_weights = (means.max(0) + LOWEST_PEAK) ** -0.25
    gene_weights /= gene_weights.mean()
    centre = np.sqrt(means).mean(0) * gene_weights

    n_cells = max(CELLS_OF_AN_OUTCOME, FEWEST_CELLS // len(members))
    rows = np.concatenate([rng.choice(len(shares), n_cells, p=chances) for chances in members])
    counts, measured = simulate(shares[rows], family.biases[:, genes], ambient[:, genes], rng)
    roots = np.sqrt(counts) * gene_weights
    common = unit_rows(centre * measured)
    inputs = INPUT_LENGTH * unit_rows(roots - (roots * common).sum(1, keepdims=True) * common)

    regression = LogisticRegression(C=INVERSE_PENALTY, tol=1e-3, max_iter=200)
    regression.fit(inputs.astype(np.float32), np.repeat(np.arange(len(members)), n_cells))
    weight = regression.coef_
    bias = regression.intercept_
    if len(members) == 2:  # the regression then has the second outcome's row alone
        weight = np.vstack([0 * weight, weight])
        bias = np.append(0, bias)
    weights = {"linear.weight": weight, "linear.bias": bias, "centre": centre, "gene_weights": gene_weights}
    return {name: array.astype(np.float32).ravel() for name, array in weights.items()}


def fit_second_stage(model, table, values):
    """Returns the table of splits, and that of the markers of the types which they add."""
    card = model.card
    shares = first_stage_shares(model)
    position_of_term = {card.label_ids[name]: position for position, name in enumerate(card.labels)}
    nearest = table["path"].explode().map(position_of_term).groupby(level=0).last()
    usual_shares = shares[nearest.astype(int)]
    terms = {term for path in table["path"] for term in path}

    splits = []
    markers = []
    for term in sorted(terms, key=lambda term: (len(cell_types.broader_terms(term)), term)):
        outcomes = pd.Series([outcome_of(row, term) for row in table.itertuples()]).dropna()
        if outcomes.nunique() < 2:
            continue
        rows = table.loc[outcomes.index]
        family = Family.of(rows, values[rows.index], usual_shares[rows.index])
        is_member = pd.get_dummies(outcomes).T
        n_alike = rows.groupby(["study", outcomes])["label"].transform("size").to_numpy()
        members = is_member.to_numpy() / np.sqrt(n_alike)  # a study counts little more for having many profiles
        members /= members.sum(1, keepdims=True)

        scores = family.marker_scores(members)
        genes = np.sort(round_robin_genes(scores)[: min(MOST_GENES, GENES_OF_AN_OUTCOME * len(members))])
        weights = fit_split(family, members, genes, shares, np.random.default_rng(0))
        splits.append({"term_id": term, "outcomes": list(is_member.index), "genes": genes.astype(np.int32)} | weights)
        for outcome, of_outcome in zip(is_member.index, scores, strict=True):
            if outcome not in position_of_term and outcome != term:
                for rank, gene in enumerate(np.argsort(-of_outcome)[:MARKERS_OF_A_TYPE], start=1):
                    marker = {"gene": card.genes[gene], "rank": rank, "score": float(of_outcome[gene])}
                    markers.append({"label": ontology.name_of(outcome)} | marker)
    return pa.Table.from_pylist(splits), markers


def as_parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def add_subtypes(data, folder):
    """Rewrites the model in a folder."""
    model = first_stage(StoredModel.at(str(folder)))
    splits, new_markers = fit_second_stage(model, *read_profiles(data, model.card))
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
