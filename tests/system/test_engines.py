"""Ray and this process do the same work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lakeloc.engine.ray import session
from lakeloc.lake.models.stored import StoredModel
from tests.servers import silent_ray
from tests.support import Cli
from tests.two_workers import train_on_two_workers

pytestmark = pytest.mark.ray

ENGINES = ("local", "ray")
CALLERS_OWN_RAY = """
import os, sys, ray, lakeloc
from lakeloc.engine.choosing import executor_for
from lakeloc.spec import Job
from unittest.mock import patch
print(type(executor_for(Job(kind="annotate"))).__name__)
with patch("ray._private.node.Node.start_api_server"):
    ray.init(address="local", include_dashboard=False, num_cpus=1, object_store_memory=100 << 20)
print(type(executor_for(Job(kind="annotate"))).__name__)
"""
ON_A_DECLARED_GPU = """
import pyarrow as pa, ray
from unittest.mock import patch
from lakeloc.engine.ray.streaming import map_ranges
with patch("ray._private.node.Node.start_api_server"):
    ray.init(address="local", include_dashboard=False, num_cpus=1, num_gpus=1, object_store_memory=100 << 20)
def load(device):
    return lambda block: pa.table({"seen": [" ".join([device, *map(str, block["n"].to_pylist())])]})
ranges = [(n, bytes(2 << 20)) for n in (1, 3, 2)]  # as large as one that carries labels
for block in map_ranges(lambda n: pa.table({"n": range(n[0])}), ranges, load_predictor=load, gpus=1):
    print(block["seen"][0])
"""
# What Ray's own detection asks of NVIDIA's management library, as a driver that is too old for this torch answers.
ANY_WORK_IS_WORTH_A_GPU = """
import lakeloc.cli.main, lakeloc.engine.choosing
lakeloc.engine.choosing.OPERATIONS_WORTH_A_GPU = 0
lakeloc.cli.main.run()
"""
OLD_DRIVER = """
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return 0; }
int nvmlDeviceGetName(void *device, char *name, unsigned length) { return 0; }
"""


@pytest.fixture(scope="module", autouse=True)
def embedded_ray():
    """The tests share the Ray that the first one starts. It would otherwise idle through all later files."""
    yield
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()


def test_both_engines_train_the_same_model_of_cells_and_give_the_same_labels(pancreas, tmp_path):
    clis = [Cli(tmp_path / engine) for engine in ENGINES]
    for cli, engine in zip(clis, ENGINES, strict=True):
        options = "--preset=tiny", "--set=ingest.part_cells=100", "--engine", engine
        cli("train", Path(pancreas.root).with_name("reference.h5ad"), "--model=m", *options)
    here, on_ray = (cli.table("cell_predictions") for cli in clis)
    assert session.session.embedded and here["cell_type"].equals(on_ray["cell_type"])
    assert np.allclose(here["confidence"], on_ray["confidence"], rtol=0, atol=1e-5)
    assert here["confidence"].nunique() > 100


def test_both_engines_find_the_same_genes(cli, data):
    cli("annotate", data / "cells/pbmc_kang_1267genes.h5ad", "--model=human-blood", "--engine=local")
    design = "--by=condition", "--sample=sample", "--measure=expression", "--level=B cell,T cell", "--force"
    tables = []
    for engine in ENGINES:
        cli("compare", "pbmc_kang_1267genes", "--model=human-blood", *design, "--engine", engine)
        tables.append(cli.table("gene_comparisons").drop(columns="run"))
    pd.testing.assert_frame_equal(*tables)
    assert (tables[0]["fdr"] < 0.05).sum() > 50


def test_both_engines_give_images_the_same_locations(synthetic, tmp_path):
    model, tables = StoredModel.open(synthetic.lake, "demo-synthetic").folder, []
    manifest = f"{synthetic.root}/raw/demo/synthetic/manifest.csv"
    two_of_each_kind = "--set=ingest.where=protein=" + ",".join(f"synthetic-{number:02}" for number in range(1, 17))
    for engine in ENGINES:
        cli = Cli(tmp_path / engine)
        cli("annotate", manifest, two_of_each_kind, "--model", model, "--engine", engine)
        tables.append(cli.table("image_predictions"))
    here, on_ray = (list(map(list, table["locations"])) for table in tables)
    assert here == on_ray and len(here) == 48
    assert np.allclose(*(pd.DataFrame(list(table["scores"])) for table in tables), rtol=0, atol=1e-5)


def test_two_workers_end_with_equal_weights_and_share_the_cells_out(cli, pancreas):
    first, second = train_on_two_workers(cli, "cells", Path(pancreas.root).with_name("reference.h5ad"))
    assert first["weights"] == second["weights"] != first["initial_weights"]
    assert len(first["seen"]) > 400 and len(second["seen"]) > 400 and not set(first["seen"]) & set(second["seen"])


def test_two_workers_end_with_equal_weights_and_share_the_images_out(cli, synthetic):
    unchanged = "--set=settings.rotation=0", "--set=settings.stain_shift=0", "--set=settings.p_steps=3"
    unchanged += "--set=settings.backbone=test_efficientnet", "--set=settings.dropped_stages=1"  # timm keeps that stage
    first, second = train_on_two_workers(cli, "images", f"{synthetic.root}/raw/demo/synthetic/manifest.csv", *unchanged)
    assert first["weights"] == second["weights"] != first["initial_weights"]
    n_trained = cli.table("runs").query("kind == 'train'")["n_rows"].item()
    assert not set(first["seen"]) & set(second["seen"])
    assert 0.8 * n_trained < len(first["seen"]) + len(second["seen"]) <= n_trained


def test_bad_input_in_a_task_and_too_many_workers_are_plain_errors_on_ray(cli, pancreas, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"not an image")
    assert "not a JPEG" in cli.refuses("ingest", "images", tmp_path / "cut.jpg", "--name=x", "--engine=ray")
    assert "needs 999 CPU" in pancreas.refuses("train", "reference", "--model=m", "--workers=999")


def test_the_actors_for_gpus_get_each_range_whole_and_in_order():
    with silent_ray() as environment:
        out = subprocess.check_output([sys.executable, "-c", ON_A_DECLARED_GPU], env=environment, text=True)
    assert out.splitlines() == ["cuda 0", "cuda 0 1 2", "cuda 0 1"]


def test_auto_takes_the_ray_that_the_caller_has_started():
    with silent_ray() as environment:
        out = subprocess.check_output([sys.executable, "-c", CALLERS_OWN_RAY], env=environment, text=True)
    assert out.split() == ["LocalExecutor", "RayExecutor"]


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="it needs Linux and a C compiler")
def test_a_gpu_that_torch_cannot_use_is_left_out_with_the_reason(cli, pancreas, tmp_path):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch can use this machine's GPU")
    library = "cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libnvidia-ml.so.1"
    subprocess.run(library, input=OLD_DRIVER, text=True, check=True)
    train = "train", Path(pancreas.root).with_name("reference.h5ad"), "--model=m", "--preset=tiny", "--engine=ray"
    command = sys.executable, "-c", ANY_WORK_IS_WORTH_A_GPU, *map(str, train), "--lake", cli.root
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    err = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert err.count("This machine's GPU is left out: this torch") == 1
    assert StoredModel.open(cli.lake, "m").card.trained_on == "1 CPU worker(s)"
    assert "that torch can use" in cli.refuses("annotate", "reference", "--model=m", "--device=gpu", "--force")
