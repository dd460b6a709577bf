"""The manual's commands and recipes, run as they are printed."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.model.settings import CellSettings
from lakeloc.images.model.settings import ImageSettings
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.registry import all_tables
from lakeloc.pipelines.jobfile import parse_yaml, shipped_names
from lakeloc.pipelines.kinds import family_keys, job_kinds, parse_spec
from tests.manual_study import awkward_study, composition, counts_of_composition
from tests.support import ROOT, Cli, blocks, drawn, write_10x_h5


@pytest.fixture
def after_the_readme(pancreas, tmp_path, monkeypatch):
    """Works in a copy of the folder in which the README's commands were typed, since a recipe may add to its lake."""
    monkeypatch.chdir(shutil.copytree(Path(pancreas.root).parent, tmp_path / "copy"))


def test_the_readme_answers_its_question_and_writes_its_files(after_the_readme, pancreas):
    obs = anndata.read_h5ad("labelled.h5ad").obs
    shares = (obs["lakeloc_final_type"].dropna() == "beta").groupby(obs["lakeloc_sample"], observed=True).mean()
    rows = dict(line.split() for line in pancreas.printed["query"].splitlines()[2:])
    assert {sample: float(share) for sample, share in rows.items()} == pytest.approx(shares.to_dict(), abs=1e-5)
    assert "beta" in Path("report.html").read_text()


@pytest.mark.parametrize("recipe", blocks("docs/python.md", "python"), ids=lambda code: code.split()[1])
def test_python_recipes_find_each_cell_once(after_the_readme, recipe):
    exec(recipe, names := {})
    assert sorted(names["cells"]["row"]) == list(range(700))


@pytest.fixture(scope="module")
def study(pancreas, tmp_path_factory):
    return awkward_study(pancreas, tmp_path_factory.mktemp("study"))


def test_the_readmes_query_gives_the_shares_of_composition(study):
    (query,) = re.findall(r'lakeloc query "([^"]*)"', (ROOT / "README.md").read_text())
    expected = composition(study).query("cell_type == 'beta'").set_index("sample")["fraction"].to_dict()
    assert {row["sample"]: row["beta_share"] for row in study.sql(query)} == pytest.approx(expected)


def test_the_manuals_query_gives_the_counts_of_composition(study):
    rows = study.sql(blocks("docs/tables.md", "sql")[0])
    assert sorted([row["sample"], row["final_type"], row["n"]] for row in rows) == counts_of_composition(study)


@pytest.mark.parametrize("term", ["T cell", "endocrine cell", "type B pancreatic cell"])
def test_the_query_across_atlases_gives_the_shares_of_a_level(study, term):
    rows = study.sql(blocks("docs/tables.md", "sql")[2].replace("T cell", term))
    assert len({row["dataset"] for row in rows}) > 1 and len({row["model"] for row in rows}) > 1
    for row in rows:
        shares = lakeloc.composition(row["dataset"], model=row["model"], level=term, lake=study.root)
        assert row["share"] == pytest.approx(shares["fraction"].iloc[0]) and (row["share"] > 0.1 or term == "T cell")
    assert "'T-Zelle' is no term" in study.refuses("query", "SELECT is_a('CL:0000084', 'T-Zelle')")


def test_no_other_page_has_a_query_of_cells():
    pages = [page for page in ROOT.glob("docs/**/*.md") if "FROM cell_predictions" in page.read_text()]
    assert pages == [ROOT / "docs/tables.md"]


def test_the_query_of_changed_cells_gives_what_pandas_counts(after_the_readme):
    cli, changes = Cli("lake"), blocks("docs/tables.md", "sql")[1]
    old = cli.table("cell_predictions", model="pancreas")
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


def typed(cli, block):
    return [cli(*shlex.split(line)[1:]) for line in block.splitlines()]


@pytest.fixture
def ten_pipeline_folders(baron, tmp_path, monkeypatch):
    """Writes the files of the page on comparing. Diabetes costs most of the beta cells, and IAPP in the others."""
    monkeypatch.chdir(tmp_path)
    Path("samples.csv").write_text(blocks("docs/compare.md", "csv")[0])
    for number, row in enumerate(pd.read_csv("samples.csv").itertuples()):
        cells = baron[number::10].copy()
        write_10x_h5(cells, Path(row.path), "raw_feature_bc_matrix.h5")
        if row.condition == "diabetes":
            is_beta = (cells.obs["cell_type"] == "beta").to_numpy()
            is_lowered = np.repeat(is_beta, np.diff(cells.X.indptr)) & (cells.var_names == "IAPP")[cells.X.indices]
            cells.X.data[is_lowered] //= 8
            cells = cells[~is_beta | (np.arange(len(cells)) % 3 == 0)]
        write_10x_h5(cells, Path(row.path), "filtered_feature_bc_matrix.h5")


def test_the_way_from_pipeline_folders_to_the_figures(cli, ten_pipeline_folders):
    _, of_shares, of_genes, _ = typed(cli, blocks("docs/compare.md", "sh")[0])
    labelled = anndata.read_h5ad("labelled.h5ad").obs
    assert labelled.groupby("condition", observed=True)["lakeloc_sample"].nunique().tolist() == [5, 5]

    first = cli.table("comparisons").iloc[0]
    assert first["label"] == "type B pancreatic cell" in of_shares.out
    assert first["effect_high"] < 0 and first["fdr"] < 0.01
    changed = cli.table("gene_comparisons").query("fdr < 0.05 and includes.isna()")
    assert changed[["label", "gene"]].to_numpy().tolist() == [["type B pancreatic cell", "IAPP"]]
    assert changed["effect"].item() == pytest.approx(-3, abs=0.5) and "IAPP↓" in of_genes.out

    page = Path("report.html").read_text()
    assert 'id="comparison-points"' in page and 'id="volcano-type-b-pancreatic-cell"' in page
    assert Path("figures.pdf").read_bytes().count(b"/Type /Page ") >= page.count('class="chart"')


@pytest.fixture
def growing_study(data, tmp_path, monkeypatch):
    """Writes the files of the page on a growing study. Returns the cluster of regulatory T cells, which cases gain."""
    monkeypatch.chdir(tmp_path)
    zheng = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted.h5ad")
    types = zheng.obs["cell_type_original"]
    zheng.obs = zheng.obs[[]].assign(leiden=types.cat.codes.astype(str))
    is_regulatory = types.str.contains("reg", case=False).to_numpy()
    rows = []
    for number in range(1, 8):
        is_case = number > 4
        is_thinned = is_regulatory & (np.arange(zheng.n_obs) % 4 > 0) & (not is_case)
        zheng[(np.arange(zheng.n_obs) % 7 == number - 1) & ~is_thinned].copy().write_h5ad(f"s{number}.h5ad")
        rows.append({"path": f"s{number}.h5ad", "sample": f"s{number}", "condition": "case" if is_case else "control"})
    pd.DataFrame(rows[:5]).to_csv("samples.csv", index=False)
    pd.DataFrame(rows[5:]).to_csv("more.csv", index=False)
    return zheng.obs["leiden"][is_regulatory].iloc[0]


def check_the_grown_study(adata, differences, paragraph, cluster):
    is_regulatory = (adata.obs["leiden"] == cluster) & (adata.obs["lakeloc_quality"] == "ok")
    assert set(adata.obs["sample"]) == {"s1", "s3", "s4", "s5", "s6", "s7"}
    assert (adata.obs["lakeloc_final_type"] == "regulatory T cell").equals(is_regulatory)
    surest = differences.iloc[0]
    assert surest["label"] == "regulatory T cell" and surest["effect"] > 1 and surest["fdr"] < 0.05
    assert f"{is_regulatory.sum()} corrected cells were counted by their corrections" in " ".join(paragraph.split())


def test_a_growing_study_in_the_shell(cli, growing_study):
    label, grow, check, correct, compare = blocks("docs/living-study.md", "sh")
    typed(cli, label)
    assert sum("rows keep the calls" in said.err for said in typed(cli, grow)) == 2
    typed(cli, check)
    sheet = pd.read_csv("review.csv", dtype=str)
    sheet.loc[sheet["leiden"] == growing_study, "new_label"] = "regulatory T cell"
    sheet.to_csv("review.csv", index=False)
    typed(cli, correct)
    methods = typed(cli, compare)[-1]
    check_the_grown_study(anndata.read_h5ad("study.h5ad"), cli.table("comparisons"), methods.out, growing_study)


def test_a_growing_study_in_python(growing_study):
    def my_labels(sheet):
        return np.where(sheet["leiden"] == growing_study, "regulatory T cell", None)

    names = {"my_labels": my_labels}
    exec(blocks("docs/living-study.md", "python")[0], names)
    check_the_grown_study(names["adata"], names["differences"], names["paragraph"], growing_study)


def test_every_link_of_the_manual_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_job_files_in_the_manual_are_valid():
    examples = [*blocks("docs/jobs.md", "yaml"), *blocks("docs/cluster.md", "yaml")]
    kinds = [parse_spec(parse_yaml(text, "docs"), "docs").kind for text in examples]
    assert kinds == ["train", "ingest-cells", "annotate-new"]


def test_the_manual_names_every_key_setting_job_and_column():
    jobs, tables = ((ROOT / f"docs/{page}.md").read_text() for page in ("jobs", "tables"))
    kinds = job_kinds().values()
    keys = {key for kind in kinds for key in kind.key_names(family_keys())}
    named = {*keys, *CellSettings.__annotations__, *ImageSettings.__annotations__, *shipped_names()}
    assert {name for name in named if f"`{name}`" not in jobs} == set()
    columns = {name for table in all_tables().values() for name in table.schema.names}
    assert {name for name in columns if f"`{name}`" not in tables} == set()
