"""A Census in a public bucket, read on Ray with no credentials."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lakeloc import storage
from lakeloc.lake.records.datasets import Dataset
from tests.census_builder import as_cellxgene, write_census
from tests.integration.test_census import HUMAN, assert_same_cells
from tests.s3_proxy import s3_proxy
from tests.servers import NO_CREDENTIALS
from tests.simulated import simulated_islets
from tests.support import finished, stored_cells


def published(s3_server, folder, bucket):
    s3_server.publish(bucket)
    storage.filesystem("s3://").put(str(folder), f"s3://{bucket}/soma", recursive=True)
    return f"s3://{bucket}/soma"


@pytest.mark.ray
def test_train_census_on_ray_stores_the_cells_of_the_datasets_files(cli, census, s3_server, tmp_path):
    folder, datasets = census
    keys = [f"census={published(s3_server, folder, 'census')}", "tissue=pancreas", "settings.steps=100"]
    keys += ["settings.genes=1024", "cells_per_type=50"]
    said = finished(cli.start("submit", "train-census", *(f"--set={key}" for key in keys), **NO_CREDENTIALS))
    assert "Model census-pancreas@v1" in said.out and cli.metric("accuracy", "test") > 0.85

    dataset = Dataset.open(cli.lake, "census-pancreas")
    files = []
    for part in stored_cells(dataset, each=True):
        files.append(tmp_path / f"{len(files)}.h5ad")
        datasets[part.obs["dataset_id"].iloc[0]][list(part.obs["observation_joinid"])].copy().write_h5ad(files[-1])
    assert_same_cells(dataset, cli.ingest(*files, name="files"))


def test_one_dataset_of_fifty_costs_a_small_part_of_the_bytes(cli, s3_server, tmp_path):
    genes = as_cellxgene(simulated_islets(4096, 0)[:, :300])
    datasets = {}
    for number in range(50):
        counts = sparse.csr_matrix(np.random.default_rng(number).poisson(0.3, genes.shape), dtype=np.float32)
        datasets[f"d{number}"] = anndata.AnnData(counts, pd.DataFrame(genes.obs), genes.var)
    url = published(s3_server, write_census(tmp_path / "census", {"homo_sapiens": datasets}), "large")
    with s3_proxy(s3_server, lambda _: None) as proxy:
        arguments = "ingest", "cells", HUMAN, f"--set=census={url}", "--where=dataset_id=d7", "--name=one"
        finished(cli.start(*arguments, **proxy.environment))
    assert (stored_cells(Dataset.open(cli.lake, "one")).X != datasets["d7"].X).nnz == 0
    assert proxy.bytes_served < 0.1 * sum(file.size for file in storage.files(url))
