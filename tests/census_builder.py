"""A Census in its published schema (2.x) and layout, written by the real tiledbsoma from AnnDatas."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import tiledbsoma as soma
from scipy import sparse

from lakeloc.cells.biology.gene_tables import symbols_by_id
from lakeloc.cells.ingest.census.scanning import ObsScanner
from lakeloc.cells.ingest.census.selection import choose_cells
from lakeloc.cells.taxonomy import ontology

RELEASE = "2026-01-30"
USUAL_OBS = {
    "assay": "inDrop",
    "assay_ontology_term_id": "EFO:0008780",
    "development_stage": "adult stage",
    "development_stage_ontology_term_id": "HsapDv:0000258",
    "disease": "normal",
    "disease_ontology_term_id": "PATO:0000461",
    "is_primary_data": True,
    "self_reported_ethnicity": "unknown",
    "self_reported_ethnicity_ontology_term_id": "unknown",
    "sex": "unknown",
    "sex_ontology_term_id": "unknown",
    "suspension_type": "cell",
    "tissue": "islet of Langerhans",
    "tissue_ontology_term_id": "UBERON:0000006",
    "tissue_type": "tissue",
    "tissue_general": "pancreas",
    "tissue_general_ontology_term_id": "UBERON:0001264",
}
SMART_SEQ = {"assay": "Smart-seq2", "assay_ontology_term_id": "EFO:0008931"}
ZSTD = {"_type": "ZstdFilter", "level": 9}
X_LAYOUT = {
    "capacity": 2**16,
    "dims": {
        "soma_dim_0": {"tile": 2048, "filters": [ZSTD]},
        "soma_dim_1": {"tile": 2048, "filters": ["ByteShuffleFilter", ZSTD]},
    },
    "attrs": {"soma_data": {"filters": ["ByteShuffleFilter", ZSTD]}},
    "cell_order": "row-major",
    "tile_order": "row-major",
    "allows_duplicates": True,
}
OBS_LAYOUT = {"capacity": 2**16, "allows_duplicates": True}


def as_cellxgene(adata, species="human", terms=None, **columns):
    """A study as CELLxGENE serves it: counts of the genes that it has seen, by Ensembl id, and labels as terms."""
    id_of_symbol = {symbol: gene_id for gene_id, symbol in symbols_by_id(species).items()}
    ids = pd.Index([name if name in symbols_by_id(species) else id_of_symbol.get(name) for name in adata.var_names])
    counts = sparse.csr_matrix(adata.X, dtype=np.float32).rint()
    counts.eliminate_zeros()
    kept = np.flatnonzero(ids.notna() & ~ids.duplicated() & (counts.getnnz(0) > 0))
    kept = kept[np.argsort(ids[kept])]
    var = pd.DataFrame({"feature_name": ids[kept].map(symbols_by_id(species))}, ids[kept])

    labels = adata.obs["cell_type"].astype(str)
    term_ids = labels.map(ontology.ids_of(set(labels), terms or {})).fillna("unknown")
    obs = pd.DataFrame({"cell_type_ontology_term_id": term_ids, "cell_type": term_ids.map(ontology.name_of)})
    obs["donor_id"] = adata.obs.get("donor", "pooled")
    obs["observation_joinid"] = obs.index
    return anndata.AnnData(counts[:, kept], obs.assign(**USUAL_OBS | columns), var)


def write_census(url, datasets_by_species, *, categorical=True):
    """`datasets_by_species` maps a key such as homo_sapiens to its AnnDatas, by dataset id."""
    all_ids = [dataset_id for datasets in datasets_by_species.values() for dataset_id in datasets]
    with soma.Collection.create(str(url)) as census:
        info = census.add_new_collection("census_info")
        summary = {"label": ["census_schema_version", "census_build_date"], "value": ["2.1.0", RELEASE]}
        _add_table(info, "summary", pd.DataFrame(summary))
        table = {
            "citation": "",
            "collection_id": [f"collection-of-{name}" for name in all_ids],
            "collection_name": [f"The study of {name}" for name in all_ids],
            "collection_doi": [f"10.1000/{name}" for name in all_ids],
            "dataset_id": all_ids,
            "dataset_title": [f"Cells of {name}" for name in all_ids],
        }
        _add_table(info, "datasets", pd.DataFrame(table))
        data = census.add_new_collection("census_data")
        for species, datasets in datasets_by_species.items():
            _write_experiment(data.add_new_collection(species, soma.Experiment), datasets, all_ids, categorical)
    return url


def _add_table(parent, name, frame, **options):
    table = pa.Table.from_pandas(frame.assign(soma_joinid=np.arange(len(frame))), preserve_index=False)
    created = parent.add_new_dataframe(name, schema=table.schema, domain=[(0, len(frame) - 1)], **options)
    with soma.DataFrame.open(created.uri, "w") as reopened:  # at the time of its creation, categories would be lost
        reopened.write(table)


def _write_entries(array, matrix, rows, columns):
    entries = matrix.tocoo()
    coordinates = {"soma_dim_0": np.asarray(rows, np.int64)[entries.row], "soma_dim_1": columns[entries.col]}
    array.write(pa.table(coordinates | {"soma_data": entries.data}))


def _write_experiment(experiment, datasets, all_ids, categorical):
    frames = []
    for dataset_id, adata in datasets.items():
        statistics = {"nnz": adata.X.getnnz(1).astype(np.int64), "raw_sum": adata.X.sum(1).A1.astype(float)}
        frames.append(adata.obs.assign(dataset_id=dataset_id, n_measured_vars=adata.n_vars, **statistics))
    obs = pd.concat(frames, ignore_index=True)
    texts = obs.select_dtypes(["object", "category"]).columns.drop("observation_joinid")
    obs = obs.astype(dict.fromkeys(texts, "category" if categorical else str))
    _add_table(experiment, "obs", obs, platform_config={"tiledb": {"create": OBS_LAYOUT}})

    var = pd.concat([adata.var for adata in datasets.values()]).groupby(level=0).first()
    rna = experiment.add_new_collection("ms").add_new_collection("RNA", soma.Measurement)
    _add_table(rna, "var", var.rename_axis("feature_id").reset_index().assign(feature_length=2000))
    raw = rna.add_new_collection("X").add_new_sparse_ndarray(
        "raw", type=pa.float32(), shape=(len(obs), len(var)), platform_config={"tiledb": {"create": X_LAYOUT}}
    )
    presence = rna.add_new_sparse_ndarray(
        "feature_dataset_presence_matrix", type=pa.bool_(), shape=(len(all_ids), len(var))
    )
    first_row = 0
    for dataset_id, adata in datasets.items():
        columns = var.index.get_indexer(adata.var_names)
        _write_entries(raw, adata.X, first_row + np.arange(adata.n_obs), columns)
        _write_entries(
            presence, sparse.coo_matrix(np.ones((1, adata.n_vars), bool)), [all_ids.index(dataset_id)], columns
        )
        first_row += adata.n_obs


def lung_metadata(n_cells=584_944, n_donors=107, *, shuffled=True):
    """Metadata as large as the core of the Human Lung Cell Atlas: 50 types from 0.02% up, and uneven donors."""
    rng = np.random.default_rng(0)
    usual_shares = np.geomspace(1, 600, 50)
    sizes = rng.multinomial(n_cells, rng.dirichlet(np.full(n_donors, 2)))
    shares = rng.dirichlet(40 * usual_shares / usual_shares.sum(), n_donors)  # a rare type is in few donors
    donors = np.repeat(np.arange(n_donors), sizes)
    types = np.concatenate([rng.choice(50, size, p=of_donor) for size, of_donor in zip(sizes, shares, strict=True)])
    depths = 1900 * rng.lognormal(0, 0.3, 50)[types] * rng.lognormal(0, 0.3, n_donors)[donors]

    def named(pattern, numbers):
        return pd.Categorical.from_codes(numbers, [pattern.format(number) for number in range(numbers.max() + 1)])

    obs = pd.DataFrame({"nnz": depths.astype(np.int64), "dataset_id": named("lung-{}", 0 * types)})
    obs["cell_type_ontology_term_id"] = named("CL:49000{:02}", types)
    obs["donor_id"] = named("donor {:03}", donors)
    obs["assay"] = named("assay {}", donors % 6)
    return obs.iloc[rng.permutation(n_cells)].reset_index(drop=True) if shuffled else obs


def sampled_rows(obs, folder, cells_per_type=200):
    """The rows of this metadata that `train-census` takes, for each file that it reads. No matrix is needed."""
    with soma.Collection.create(str(folder)) as collection:
        _add_table(collection, "obs", obs, platform_config={"tiledb": {"create": OBS_LAYOUT}})
    with soma.open(str(folder)) as collection:
        chosen = choose_cells(ObsScanner(collection["obs"], "lung", []), is_census=True, cells_per_type=cells_per_type)
    return [np.concatenate([np.arange(*run) for run in np.concatenate(cells.runs)]) for cells in chosen.values()]


def values_read(obs, rows_of_files):
    """The values in the tiles that the rows lie in. Two files that share a tile both fetch it."""
    tile = X_LAYOUT["dims"]["soma_dim_0"]["tile"]
    of_tiles = np.bincount(obs.index // tile, obs["nnz"])
    return sum(of_tiles[np.unique(rows // tile)].sum() for rows in rows_of_files)


def studies(data):
    """The public studies as the datasets of a small Census, by species and id."""

    def read(name):
        return anndata.read_h5ad(data / f"{name}.h5ad")

    baron = read("cells/pancreas_baron_human")
    donors = baron.obs["donor"].cat.codes.to_numpy()
    first = as_cellxgene(baron[donors < 2])
    first.obs.iloc[:10, :2] = "CL:0000000", "cell"
    first.obs.iloc[10:20, :2] = "unknown", "unknown"

    reads = as_cellxgene(read("cells/pancreas_enge"), **SMART_SEQ)
    two_assays = anndata.concat([as_cellxgene(baron[donors == 2]), reads[::2]], merge="same")
    brain_terms = {"neuro": "CL:0000540", "astro": "CL:0000127", "oligo": "CL:0000128", "endo": "CL:0000115"}
    cortex = {"tissue": "cerebral cortex", "tissue_general": "brain"}
    human = {
        "baron-1": first,
        "two-assays": two_assays[:, two_assays.X.getnnz(0) > 0].copy(),
        "baron-diabetic": as_cellxgene(baron[donors == 3], disease="type 2 diabetes mellitus"),
        "darmanis": as_cellxgene(read("tissues/brain_darmanis"), terms=brain_terms, **cortex | SMART_SEQ),
        "segerstolpe": as_cellxgene(read("cells/pancreas_segerstolpe_2000genes"), **SMART_SEQ),
        "enge": reads[1::2, reads[1::2].X.getnnz(0) > 0].copy(),
        "integrated": as_cellxgene(baron[:300], is_primary_data=False),
        "zheng": as_cellxgene(read("cells/pbmc_zheng_sorted")[::4], tissue="blood", tissue_general="blood"),
    }
    mouse = {"baron-mouse": as_cellxgene(read("cells/pancreas_baron_mouse")[::2], "mouse")}
    return {"homo_sapiens": human, "mus_musculus": mouse}
