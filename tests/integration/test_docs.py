"""The manual's commands and recipes, run as they are printed."""

import shutil
from collections import Counter
from pathlib import Path

import anndata
import pytest

from lakeloc.cells.model.settings import CellSettings
from lakeloc.images.model.settings import ImageSettings
from lakeloc.lake.models import StoredModel
from lakeloc.lake.schemas import all_tables
from lakeloc.pipelines.jobfile import parse_yaml, shipped_names
from lakeloc.spec import KINDS, ingest_kinds, parse_spec
from tests.support import ROOT, Cli, blocks, drawn


@pytest.fixture
def after_the_readme(pancreas, tmp_path, monkeypatch):
    """Works in a copy of the folder in which the README's commands were typed, since a recipe may add to its lake."""
    monkeypatch.chdir(shutil.copytree(Path(pancreas.root).parent, tmp_path / "copy"))


def test_the_readme_answers_its_question_and_writes_its_files(after_the_readme, pancreas):
    obs = anndata.read_h5ad("labelled.h5ad").obs
    shares = (
        ((obs["lakeloc_cell_type"] == "beta") & ~obs["lakeloc_is_unknown"]).groupby(obs["donor"], observed=True).mean()
    )
    rows = dict(line.split() for line in pancreas.printed["query"].splitlines()[2:])
    assert {donor: float(share) for donor, share in rows.items()} == pytest.approx(shares.to_dict(), abs=1e-5)
    assert "beta" in Path("report.html").read_text()


@pytest.mark.parametrize("recipe", blocks("docs/python.md", "python"), ids=lambda code: code.split()[1])
def test_python_recipes_find_each_cell_once(after_the_readme, recipe):
    exec(recipe, names := {})
    assert sorted(names["cells"]["row"]) == list(range(700))


def test_the_sql_recipes_for_cells_give_what_pandas_counts(after_the_readme):
    cli, (shares, changes) = Cli("lake"), blocks("docs/tables.md", "sql")
    old = cli.table("cell_predictions", model="pancreas")
    atlas = old[old["dataset"] == "atlas"]
    expected = ((atlas["cell_type"] == "beta") & ~atlas["is_unknown"]).groupby(atlas["obs"].str.get("donor")).mean()
    assert {row["donor"]: row["beta_share"] for row in cli.sql(shares)} == pytest.approx(expected.to_dict())
    cli("train", "reference", "--model", "pancreas", "--preset", "tiny", "--where", "cell_type!=delta")
    before, after = (rows.query("dataset == 'reference'") for rows in (old, cli.table("cell_predictions")))
    pairs = Counter(pair for pair in zip(before["cell_type"], after["cell_type"], strict=True) if len(set(pair)) > 1)
    assert {(row["old_type"], row["new_type"]): row["cells"] for row in cli.sql(changes)} == pairs != {}


def test_the_sql_recipe_for_images_ranks_the_protein_that_moves_first(cli, synthetic, tmp_path):
    shown = {
        "moves,normal": "Vesicles",
        "moves,cancer": "Nucleus",
        "stays,normal": "Nucleus",
        "stays,cancer": "Nucleus",
    }
    for number, location in enumerate(shown.values()):
        drawn([location], 384, number).save(tmp_path / f"{number}.png")
    rows = (f"{number}.png,{columns},A1\n" for number, columns in enumerate(shown))
    (tmp_path / "m.csv").write_text("path,protein,condition,antibody\n" + "".join(rows))
    model = StoredModel.open(synthetic.lake, "demo-synthetic").folder
    cli("annotate", tmp_path / "m.csv", "--model", model, "--group-by", "protein,antibody,condition")
    moves, stays = cli.sql(blocks("docs/images.md", "sql")[0])
    assert (moves["protein"], moves["antibody"]) == ("moves", "A1") and moves["shift"] > 0.5 > 2 * abs(stays["shift"])


def test_job_files_in_the_manual_are_valid():
    examples = [*blocks("docs/jobs.md", "yaml"), *blocks("docs/cluster.md", "yaml")]
    assert [parse_spec(parse_yaml(text, "docs"), "docs").kind for text in examples] == ["train", "annotate-new"]


def test_the_manual_names_every_key_setting_job_and_column():
    jobs, tables = ((ROOT / f"docs/{page}.md").read_text() for page in ("jobs", "tables"))
    kinds = (KINDS | ingest_kinds()).values()
    keys = {field.alias or name for kind in kinds for name, field in kind.model_fields.items()}
    named = {*keys, *CellSettings.__annotations__, *ImageSettings.__annotations__, *shipped_names()}
    assert {name for name in named if f"`{name}`" not in jobs} == set()
    columns = {name for table in all_tables().values() for name in table.schema.names}
    assert {name for name in columns if f"`{name}`" not in tables} == set()
