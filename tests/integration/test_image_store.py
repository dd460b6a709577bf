"""Images into tiles, their labels, and downloads."""

import io
import shutil
import threading
import time
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

from lakeloc.images.ingest.catalogue import build_catalogue
from lakeloc.images.ingest.locations import read_labels
from lakeloc.images.ingest.options import IngestImages
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import LABEL, Dataset
from lakeloc.storage import web
from tests.support import BARELY_TRAINED_ON_IMAGES, column, drawn


def test_bad_images_stop_the_ingest_or_are_skipped_and_recorded(cli, tmp_path):
    drawn().save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:3000])
    drawn().resize((200, 200)).save(tmp_path / "small.png")
    Image.new("1", (13000, 13000)).save(tmp_path / "huge.png")
    causes = {
        "absent.jpg": "missing",
        "cut.jpg": "truncated",
        "small.png": "256 or more",
        "huge.png": "150,000,000 pixels",
    }
    for name, cause in causes.items():
        (manifest := tmp_path / "manifest.csv").write_text(f"path\ngood.jpg\n{name}\n")
        message = cli.refuses("ingest", "images", manifest, "--name", "x")
        assert name in message and cause in message and cli.lake.files("datasets") == []
    manifest.write_text("\n".join(["path", "good.jpg", *causes]))
    assert "1 images" in cli("ingest", "images", manifest, "--name", "x", "--skip-bad").out
    warnings = cli.table("runs").query("status == 'succeeded'")["warnings"].item()
    assert all(name in warning for name, warning in zip(causes, warnings, strict=True))


def test_a_manifest_as_excel_saves_it_and_an_unknown_location(cli, tmp_path):
    for name in "ab":
        drawn().save(tmp_path / f"{name} 1.jpg")
    (tmp_path / "m.csv").write_text(
        '\ufeffMy cores;;\n\n Path ;PROTEIN;Locations\na 1.jpg;007;"cytosol; GOLGI APPARATUS"\n;;\nb 1.jpg;P2;Nuclues\n'
    )
    assert (
        "Nuclues (1 images)"
        in cli("ingest", "images", tmp_path / "m.csv", "--name", "x", "--set", "location_map=hpa18").err
    )
    dataset = Dataset.open(cli.lake, "x")
    assert column(dataset, LABEL) == ["Cytoplasm;Golgi apparatus", "Nuclues"] and column(dataset, "protein") == [
        "007",
        "P2",
    ]


@pytest.mark.parametrize(
    ("name", "gene", "locations"),
    [
        ("subcellular_location_v18.tsv.gz", "ENSG00000000457", {"Microtubules", "Nuclear bodies"}),
        ("subcellular_location_2021.tsv.gz", "TSPAN6", {"Cell Junctions", "Cytosol", "Nucleoli fibrillar center"}),
        ("imploc_enhanced_label.txt", "ENSG00000119421", {"Mitochondria"}),
        ("ENSG00000134057.xml", "CCNB1", {"cytosol"}),
    ],
)
def test_label_tables_by_gene(data, name, gene, locations):
    assert set(read_labels(str(data / "hpa-tables" / name), set())[gene]) == locations


def test_a_folder_is_labelled_through_its_gene_ids(cli, data):
    out = cli("ingest", "images", data / "images/ENSG00000137992", "--name", "x", "--dry-run").out
    assert out.startswith(f"0 proteins, {len(list((data / 'images/ENSG00000137992').iterdir()))} images")
    table = data / "hpa-tables/subcellular_location_2021.tsv.gz"
    out = cli("ingest", "images", data / "images", "--labels", table, "--name", "x", "--dry-run").out
    assert "7 proteins, 94 images" in out and "Golgi apparatus" in out


class Images(BaseHTTPRequestHandler):
    """Draws an image for any path. Some links are dead, and every other breaks off once half-way."""

    def do_GET(self):
        self.server.requests[self.path] += 1
        if self.server.refusals:
            status, retry_after = self.server.refusals.pop()
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            return self.end_headers()
        if sum(self.path.encode()) % 7 == 0:
            return self.send_error(404)
        drawn(["Vesicles" if "/mito" in self.path else "Nucleus"], seed=sum(self.path.encode())).save(
            file := io.BytesIO(), "JPEG"
        )
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.resumed += bool(start)
        content = file.getvalue()[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return self.wfile.write(content[: None if start else 2000])

    def log_message(self, *_):
        pass


@pytest.fixture
def image_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Images) as server:
        server.requests, server.resumed, server.refusals = Counter(), 0, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_busy_server_is_waited_for_and_its_images_are_never_skipped(cli, tmp_path, image_server, monkeypatch, status):
    monkeypatch.setattr(web, "time", SimpleNamespace(sleep=(waits := []).append))
    (tmp_path / "m.csv").write_text(f"path\nhttp://127.0.0.1:{image_server.server_port}/b.jpg\n")
    ingest = "ingest", "images", tmp_path / "m.csv", "--name=x", "--skip-bad"
    image_server.refusals += [(status, "1")] * web.ATTEMPTS
    assert f"HTTP Error {status}" in cli(*ingest, status=1).err and cli.lake.children("datasets") == []
    waits.clear()
    image_server.refusals += [(status, formatdate(time.time() + 200, usegmt=True)), (status, "90")]
    assert "1 images" in cli(*ingest).out and waits[1] == 90 and 150 < waits[2] <= 200


def test_the_atlas_s_own_calls_differ_between_a_gene_s_tissues(cli, data):
    xml = str(data / "hpa-tables/ENSG00000134057.xml")
    entries = build_catalogue(cli.lake, IngestImages(name="hpa", sources=[xml], labels_from="tissue")).entries
    calls = {entry.url.rpartition("/")[2]: entry.locations for entry in entries}
    assert calls["2138_A_4_7.jpg"] == ("Cytoplasmic or membranous", "Nuclear")
    assert "2043_B_4_5.jpg" not in calls  # nothing is stained there
    assert ("Cytoplasmic or membranous",) in calls.values()


def test_a_model_is_scored_on_the_list_of_proloc_ihs(cli, data, synthetic, tmp_path, image_server):
    listed = pd.read_csv(data / "hpa-tables/proloc_ihs_test_images.csv")
    addresses = [f"http://127.0.0.1:{image_server.server_port}/nuc/{row}.jpg" for row in listed.index]
    listed.assign(**{"Modified URL": addresses})[::40].to_csv(tmp_path / "list.csv", index=False)
    model = StoredModel.open(synthetic.lake, "demo-synthetic").folder
    cli(
        "submit",
        "annotate-proloc",
        f"--set=ingest.sources={tmp_path}/list.csv",
        f"--set=model={model}",
        "--engine=local",
    )
    proteins = cli.table("protein_predictions").set_index("protein")
    assert list(proteins["true_locations"]["SKAP2"]) == ["Cytoplasm", "Nucleus"]
    assert "protein" in set(cli.table("metrics")["level"])


def test_train_hpa_from_xml_to_a_model(cli, data, tmp_path, image_server):
    assert "proteinatlas.org" in cli("submit", "train-hpa", status=1).err
    (folder := tmp_path / "lake/raw/hpa").mkdir(parents=True)
    shutil.copy(data / "hpa-tables/imploc_enhanced_label.txt", folder)
    labels = read_labels(str(folder / "imploc_enhanced_label.txt"), set())
    xml = (data / "hpa-tables/ENSG00000134057.xml").read_text()
    for name, location in (("mito", "Mitochondria"), ("nuc", "Nucleoplasm"), ("none", None)):
        for gene in [gene for gene, found in labels.items() if found == (location,)][:2] or ["ENSG00000000001"]:
            own = (
                xml.replace("ENSG00000134057", gene)
                .replace("CCNB1", gene)
                .replace("http://v18.proteinatlas.org", f"http://127.0.0.1:{image_server.server_port}/{name}{gene}")
            )
            (folder / f"{gene}.xml").write_text(own)
    filters = "--set=ingest.tissues=tonsil,testis", "--set=ingest.quantity=[]", "--engine=local"
    planned = cli("submit", "train-hpa", *filters, "--dry-run").out
    assert "4 proteins" in planned and not image_server.requests
    cli("submit", "train-hpa", *filters, *BARELY_TRAINED_ON_IMAGES, "--set", "test_fraction=0.5")
    images, skipped = cli.table("image_predictions"), Dataset.open(cli.lake, "hpa").manifest.skipped
    assert f"{len(images) + len(skipped)} images" in planned and len(image_server.requests) == len(images) + len(
        skipped
    )
    assert skipped and all("HTTP 404" in cause for cause in skipped.values()) and image_server.resumed == len(images)
    assert set(images["tissue"]) == {"tonsil", "testis"} and {meta["intensity"] for meta in images["meta"]} <= {
        "strong",
        "moderate",
    }
    assert {tuple(truth) for truth in images["true_locations"]} == {("Mitochondria",), ("Nucleus",)}
    assert (images.assign(held=images["split"] == "test").groupby("protein")["held"].nunique() == 1).all()
