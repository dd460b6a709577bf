"""The manual's commands and recipes, run as they are printed."""

import re
import shutil
from pathlib import Path

import anndata
import pytest

from lakeloc.cells.model.settings import CellSettings
from lakeloc.images.model.settings import ImageSettings
from lakeloc.lake.schemas import RESULTS, RUNS
from lakeloc.pipelines.jobfile import parse_yaml, shipped_names
from lakeloc.spec import KINDS, parse_spec
from tests.support import ROOT, blocks


@pytest.fixture
def after_the_readme(pancreas, tmp_path, monkeypatch):
    """Works in a copy of the folder in which the README's commands were typed, since a recipe may add to its lake."""
    monkeypatch.chdir(shutil.copytree(Path(pancreas.root).parent, tmp_path / "copy"))


def test_the_readme_answers_its_question_and_writes_its_files(after_the_readme, pancreas):
    obs = anndata.read_h5ad("labelled.h5ad").obs
    shares = (
        ((obs["lakeloc_cell_type"] == "beta") & (obs["lakeloc_is_unknown"] == "False"))
        .groupby(obs["donor"], observed=True)
        .mean()
    )
    rows = dict(line.split() for line in pancreas.printed["query"].splitlines()[2:])
    assert {donor: float(share) for donor, share in rows.items()} == pytest.approx(shares.to_dict(), abs=1e-5)
    assert "beta" in Path("report.html").read_text()


@pytest.mark.parametrize(
    "recipe",
    [*blocks("docs/tables.md", "python"), *blocks("docs/python.md", "python")],
    ids=lambda code: code.split()[1],
)
def test_python_recipes_find_each_cell_once(after_the_readme, recipe):
    exec(recipe, names := {})
    assert sorted(names["cells"]["row"]) == list(range(702))


def test_sql_recipes_run(pancreas, synthetic):
    shares, changes = (pancreas.sql(query) for query in blocks("docs/tables.md", "sql"))
    assert all(0 <= row["beta_share"] <= 1 for row in shares) and shares and changes == []
    assert len(synthetic.sql(blocks("docs/images.md", "sql")[0])) == 40


def test_job_files_in_the_manual_are_valid():
    examples = [*blocks("docs/jobs.md", "yaml"), *blocks("docs/cluster.md", "yaml")]
    assert [parse_spec(parse_yaml(text, "docs"), "docs").kind for text in examples] == ["train", "annotate-new"]


def test_the_manual_names_every_key_setting_job_and_column():
    jobs, tables = ((ROOT / f"docs/{page}.md").read_text() for page in ("jobs", "tables"))
    keys = {field.alias or name for kind in KINDS.values() for name, field in kind.model_fields.items()}
    named = {*keys, *CellSettings.__annotations__, *ImageSettings.__annotations__, *shipped_names()}
    assert {name for name in named if f"`{name}`" not in jobs} == set()
    assert {name for schema in (*RESULTS.values(), RUNS) for name in schema.names if f"`{name}`" not in tables} == set()
    assert (
        re.findall(r"(\w+)`? (?:bigint|string|double|boolean|map)\b", blocks("docs/tables.md", "hive")[0])[:-2]
        == RESULTS["cell_predictions"].names
    )
