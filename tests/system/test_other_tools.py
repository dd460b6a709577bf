"""The manual's recipes for other tools, each in a process that cannot import lakeloc."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lakeloc.lake.records.registry import all_tables
from tests.manual_study import awkward_study, counts_of_composition
from tests.support import Cli, blocks

RECIPES = {}
for code in blocks("docs/tables.md", "python"):
    RECIPES[code.split()[1].split(".")[0] + (" on s3" if '"s3"' in code else "")] = code
RECIPES["duckdb on s3"] += RECIPES["duckdb"]
BEFORE = "import json, sys; sys.modules['lakeloc'] = None\n"
AFTER = "\nprint(json.dumps(sorted(counts.to_numpy().tolist())))"
SPARK_OPTIONS = "--conf spark.ui.enabled=false --conf spark.sql.catalogImplementation=hive pyspark-shell"
QUIET_SPARK = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_SUBMIT_ARGS": SPARK_OPTIONS}
# Athena takes Hive's statements, as Spark does.
ATHENAS_STATEMENTS = """
for statement in filter(str.strip, sys.argv[1].split(";")):
    spark.sql(statement)
through_the_catalogue = spark.table("cell_predictions").where("dataset = 'atlas' AND model = 'pancreas'")
assert through_the_catalogue.toPandas().equals(cells.toPandas())
assert spark.table("runs").toPandas()["started_at"].notna().all()
"""


def run(code, folder, *arguments):
    command = [sys.executable, "-c", BEFORE + code + AFTER, *arguments]
    outcome = subprocess.run(command, cwd=folder, env=os.environ | QUIET_SPARK, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def study(pancreas, tmp_path_factory):
    return awkward_study(pancreas, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def expected(study):
    return counts_of_composition(study)


@pytest.fixture(scope="module")
def on_s3(s3_server, study):
    cli = Cli("s3://bucket/for-other-tools")
    cli.lake.write_new({path: study.lake.read(path) for path in study.lake.files("tables")})
    return cli


def test_every_recipe_is_run():
    assert set(RECIPES) == {"duckdb", "polars", "pandas", "pyspark", "duckdb on s3", "deltalake"}


@pytest.mark.parametrize("tool", ["duckdb", "polars", "pandas"])
def test_a_folder(tool, study, expected):
    assert run(RECIPES[tool], Path(study.root).parent) == expected


@pytest.mark.parametrize("tool", ["duckdb on s3", "polars", "pandas"])
def test_a_bucket(tool, on_s3, expected, tmp_path):
    code = RECIPES[tool].replace("lake/", f"{on_s3.root}/")
    assert run(code, tmp_path) == expected


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_reads_a_folder_and_takes_the_statements_for_athena(study, expected, tmp_path):
    shutil.copytree(f"{study.root}/tables", tmp_path / "lake/tables")
    for name in all_tables():
        (tmp_path / "lake/tables" / name).mkdir(exist_ok=True)
    statements = Cli(tmp_path / "lake")("athena").out
    assert statements.count("CREATE EXTERNAL TABLE") == len(all_tables())
    assert run(RECIPES["pyspark"] + ATHENAS_STATEMENTS, tmp_path, statements) == expected


def test_delta_in_a_folder_and_in_a_bucket(study, on_s3, expected, tmp_path, monkeypatch):
    for target in (tmp_path / "cells.delta", f"{on_s3.root}/cells.delta"):
        for dataset, model in [("atlas", "pancreas"), ("atlas", "human-pancreas"), ("reference", "pancreas")]:
            study("export", dataset, "--model", model, "--to", target)
    assert run(RECIPES["deltalake"], tmp_path) == expected
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert run(RECIPES["deltalake"].replace("cells.delta", f"{on_s3.root}/cells.delta"), tmp_path) == expected
