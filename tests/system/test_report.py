"""The report, in a real browser."""

import base64
import os
import shutil
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import lakeloc

MARKUP = "<img src=x onerror=document.title='hit'> $_^ & co $$x^$$"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    for flag in [
        *flags.split(),
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_window_size(1366, 800)
        yield driver


def wait_for(browser, condition):
    return WebDriverWait(browser, 120, 0.1).until(lambda _: condition())


def of_map(browser, name, expression):
    """Evaluates JavaScript on the `model` and the `view` of a named part of the map."""
    found = "const model = Bokeh.documents[0].get_model_by_name(arguments[0]), view = Bokeh.index.find_one(model)"
    return browser.execute_script(f"{found}; return {expression}", name)


def picture(browser):
    return of_map(browser, "plot", "view.canvas_view.primary.canvas.toDataURL()")


def redrawn(browser, action, *arguments):
    """Acts, and returns the map's picture once that has changed."""
    before = picture(browser)
    action(*arguments)
    wait_for(browser, lambda: picture(browser) != before)
    return picture(browser)


def hover_text(browser, cell):
    plot = of_map(browser, "plot", "view.canvas_view.events_el")
    x, y = (of_map(browser, "cells", f"model.data.{axis}[{cell}]") for axis in "xy")
    left, top = of_map(browser, "plot", f"[view.frame.x_scale.compute({x}), view.frame.y_scale.compute({y})]")
    offset = left - plot.size["width"] / 2, top - plot.size["height"] / 2
    webdriver.ActionChains(browser).move_to_element_with_offset(plot, *offset).perform()
    text = "[...Bokeh.index.all_views()].find(v => v.model.type == 'Tooltip')?.model.content?.textContent"
    return wait_for(browser, lambda: browser.execute_script(f"return {text}"))


def opened(browser, cli, tmp_path, *arguments):
    """Returns a function that gives a table's rows."""
    cli("report", *arguments, "--to", path := tmp_path / "report.html")
    browser.get(path.as_uri())
    wait_for(browser, lambda: browser.execute_script("return !window.Bokeh || Bokeh.documents[0]?.is_idle"))
    assert not browser.get_log("browser")
    assert browser.execute_script(
        "return [...document.images].every(i => i.naturalWidth > 0 && i.src.startsWith('data:'))"
    )
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert path.stat().st_size < 10e6
    script = "return [...document.getElementById(arguments[0]).rows].map(r => [...r.cells].map(c => c.textContent))"
    return lambda name: browser.execute_script(script, name)


def test_the_report_on_cells_agrees_with_the_tables(browser, pancreas, tmp_path):
    rows = opened(browser, pancreas, tmp_path, "pancreas", "--dataset", "atlas")
    counts = pancreas.table("cell_predictions", dataset="atlas").query("not is_unknown")["cell_type"].value_counts()
    assert {name[2:]: int(n) for name, n, *_ in rows("composition")[2:]} == counts.to_dict()
    assert ["accuracy", f"{pancreas.metric('accuracy', 'all', dataset='atlas'):.3f}"] in rows("dataset-overall")
    assert rows("composition")[1][0] == "● unknown"

    assert not browser.find_elements(By.CSS_SELECTOR, "#technical, #model-overall, #markers")
    card = base64.b64decode(browser.find_element(By.ID, "card").get_attribute("href").partition(",")[2]).decode()
    assert "- delta" in card and "reference" not in card + browser.find_element(By.TAG_NAME, "body").text

    rows = opened(browser, pancreas, tmp_path, "pancreas")
    assert ["accuracy", f"{pancreas.metric('accuracy', 'test', dataset='reference'):.3f}"] in rows("model-overall")
    assert "INS" in dict(rows("markers"))["beta"].split(", ")


def test_the_report_on_images_agrees_with_the_tables(browser, synthetic, tmp_path):
    rows = opened(browser, synthetic, tmp_path, "demo-synthetic", "--dataset", "demo-synthetic")
    assert [row[4] for row in rows("proteins")[1:]] == [
        "; ".join(found) for found in synthetic.table("protein_predictions")["locations"]
    ]
    captions = browser.execute_script("return [...document.querySelectorAll('figcaption b')].map(b => b.textContent)")
    assert captions == ["; ".join(found) for found in synthetic.table("image_predictions")["locations"]]


def test_three_hundred_types_stay_readable_and_their_names_stay_text(browser, cli, islets, tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.2, 10, (300, 400)).repeat(5, 0)).astype(np.float32)
    obs = pd.DataFrame({"cell_type": np.repeat([f"{MARKUP} {n}" for n in range(300)], 5)}, map(str, range(1500)))
    anndata.AnnData(
        sparse.csr_matrix(counts), obs, islets.var[:400], obsm={"X_umap": rng.random((1500, 2))}
    ).write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    cli("train", "cells", "--model", "many", "--preset", "tiny")
    rows = opened(browser, cli, tmp_path, "many", "--dataset", "cells")
    assert len(rows("model-classes")) == 301 and rows("model-classes")[1][0] == f"{MARKUP} 0" and browser.title != "hit"
    assert browser.execute_script("return document.body.scrollHeight") < 5000
    dots = "return [...document.querySelectorAll('#composition td:first-child span')].map(dot => dot.style.color)"
    colours = browser.execute_script(dots)
    assert len(set(colours)) == len(colours) > 250


def test_the_reader_can_colour_the_map_and_search_the_clusters(browser, cli, exported, islets, tmp_path):
    cells = islets[:300].copy()
    cells.obs["leiden"] = f"{MARKUP} " + cells.obs["cell_type"].astype(str)
    cells.obs["condition"] = np.where(cells.obs["donor"] == "P1", "control", "</script> case")
    cells.obs["sample"] = cells.obs["donor"]
    cells.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported)
    rows = opened(browser, cli, tmp_path, "pancreas", "--dataset=a", "--genes=INS")

    _, _, _, calls, markers, samples = next(row for row in rows("clusters") if row[0] == f"{MARKUP} beta")
    assert calls.startswith("beta") and "INS" in markers.split() and "P1" in samples
    browser.find_element(By.CSS_SELECTOR, "input[data-table=clusters]").send_keys("co beta")
    assert browser.execute_script("return document.querySelectorAll('#clusters tr[hidden]').length") == 4

    menu = Select(of_map(browser, "menu", "view.input_el"))
    assert {option.text for option in menu.options} >= {"type", "cluster", "sample", "condition", "confidence", "INS"}
    titles = "confidence", "type", "cluster", "sample", "condition"
    assert len({redrawn(browser, menu.select_by_visible_text, title) for title in titles}) == len(titles)
    assert "</script> case" in of_map(browser, "legend", "view.shadow_el.textContent")
    assert MARKUP in hover_text(browser, 0) and browser.title != "hit"
    assert "SHA-256" not in browser.find_element(By.TAG_NAME, "body").text
    assert "no gene INSULIN" in cli.refuses("report", "pancreas", "--dataset=a", "--genes=INSULIN", "--to=b.html")


def test_the_reader_colours_zooms_and_searches_fifty_thousand_cells(browser, cli, exported, islets, tmp_path):
    rng = np.random.default_rng(0)
    drawn = rng.integers(islets.n_obs, size=50_000)
    obs = islets.obs.iloc[drawn].set_axis([f"cell{number}" for number in range(len(drawn))])
    cells = anndata.AnnData(islets.X[:, :400][drawn], obs, islets.var[:400])
    cells.obs["leiden"] = cells.obs.pop("cell_type").cat.codes.astype(str)
    angles = cells.obs["leiden"].astype(int).to_numpy() * 1.25
    cells.obsm["X_umap"] = 5 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(size=(cells.n_obs, 2))
    cells.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--no-quality")
    rows = opened(browser, cli, tmp_path, "pancreas", "--dataset=a")
    assert of_map(browser, "cells", "model.get_length()") == 50_000
    assert {"alpha", "beta"} <= set(of_map(browser, "labels", "model.data.text"))
    plot = of_map(browser, "plot", "view.canvas_view.events_el")
    for element in (plot, browser.find_element(By.ID, "composition-by-sample")):
        assert element.rect["y"] + element.rect["height"] < 680

    menu = Select(of_map(browser, "menu", "view.input_el"))
    assert len({redrawn(browser, menu.select_by_visible_text, title) for title in ("INS", "sample", "type")}) == 3

    drag = webdriver.ActionChains(browser).click_and_hold(plot).move_by_offset(60, 50).move_by_offset(60, 50).release()
    redrawn(browser, drag.perform)
    assert of_map(browser, "plot", "model.x_range.end - model.x_range.start") < 0.5

    search = of_map(browser, "search", "view.input_el")
    search.send_keys("Delta")
    n_delta = next(n for name, n, *_ in rows("composition") if name == "● delta")
    wait_for(browser, lambda: of_map(browser, "count", "model.text") == f"{n_delta} cells")
    assert f"{of_map(browser, 'cells', 'model.selected.indices.length'):,}" == n_delta
    search.clear()
    search.send_keys("gcg")
    wait_for(browser, lambda: menu.first_selected_option.text == "GCG")

    browser.find_element(By.LINK_TEXT, "Quality").click()
    assert (
        0
        < browser.execute_script("return document.getElementById('quality-distributions').getBoundingClientRect().top")
        < 700
    )


def test_a_population_that_the_model_lacks_leads_the_page_and_every_figure_is_saved(
    browser, cli, exported, islets, tmp_path
):
    cells = islets[:400].copy()
    counts = cells.X.toarray()
    rng = np.random.default_rng(0)
    counts[:60] = rng.poisson(rng.permutation(counts.mean(0)), (60, cells.n_vars))
    cells.X = sparse.csr_matrix(counts)
    cells.obs = pd.DataFrame({"sample": np.resize(["$_^$ <b>", "_b\x0bc"], cells.n_obs)}, cells.obs_names)
    cells.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--no-quality")
    rows = opened(browser, cli, tmp_path, "pancreas", "--dataset=a", "--genes=INS")
    name, n_cells, _, _, markers, _ = rows("clusters")[1]
    said = browser.find_element(By.ID, "novel").text
    assert n_cells == "60" and f"Cluster {name}: 60 cells" in said and markers.replace(" ", ", ") in said
    assert f"unknown ({name})" in of_map(browser, "labels", "model.data.text")

    links = browser.execute_script("return [...document.querySelectorAll('.save a')].map(a => [a.download, a.href])")
    on_page = {file: base64.b64decode(url.partition(",")[2]) for file, url in links}
    figures = lakeloc.report("a", model="pancreas", lake=cli.root, genes="INS")
    assert {"map-by-type", "map-by-gene", "composition-by-sample", "quality-distributions", "dots"} <= set(figures)
    assert set(on_page) == {f"{name}.{kind}" for name in figures for kind in ("svg", "pdf")}
    assert all(on_page[f"{name}.pdf"].startswith(b"%PDF") for name in figures)
    figures["quality-distributions"].savefig(tmp_path / "mine.png")

    written = cli("report", "pancreas", "--dataset=a", "--genes=INS", "--to", tmp_path / "f.svg").out.split()
    assert written == [str(tmp_path / f"f-{name}.svg") for name in figures]
    for svg in (on_page["quality-distributions.svg"], (tmp_path / "f-quality-distributions.svg").read_bytes()):
        assert "$_^$ <b>" in ElementTree.fromstring(svg).itertext()
    cli("report", "pancreas", "--dataset=a", "--genes=INS", "--to", tmp_path / "f.pdf")
    assert (tmp_path / "f.pdf").read_bytes().count(b"/Type /Page ") == len(figures)


def test_many_samples_are_summarised(browser, cli, exported, islets, tmp_path):
    cells = islets.copy()
    cells.obs["sample"] = [f"s{number % 240}" for number in range(cells.n_obs)]
    cells.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported)
    rows = opened(browser, cli, tmp_path, "pancreas", "--dataset=a")
    assert 1 < len(rows("samples")) < 240
    assert "There are 240 samples" in browser.find_element(By.TAG_NAME, "body").text
