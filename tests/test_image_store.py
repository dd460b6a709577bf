"""Images into tiles, their labels, and downloads."""

import io
import shutil
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from lakeloc.images.reading import fetching as sources
from lakeloc.images.reading.locations import read_labels
from lakeloc.images.reading.synthetic import draw_core
from lakeloc.images.store import tiles
from lakeloc.lake.datasets import LABEL, Dataset
from tests.support import BARELY_TRAINED_ON_IMAGES, column

CORE = "images/ENSG00000173230/27059_A_7_7.jpg"


def drawn(locations=("Nucleus",), size=300, seed=0):
    return draw_core(locations, size, 1.5, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "name",
    [CORE, "image-formats/ihc_skimage.png", "image-formats/ihc_cd31_rgba.png", "image-formats/he_cmu_small_region.svs"],
)
def test_a_patch_from_tiles_matches_the_crop_of_the_source(data, name):
    source, record = tiles.as_rgb(Image.open(data / name)), sources.fetch(str(data / name))
    assert len(record.content) <= 3 * (data / name).stat().st_size
    for x, y in ((0, 0), (source.width // 2 - 100, source.height // 2 - 77), (source.width - 256, source.height - 256)):
        expected = np.asarray(source.crop((x, y, x + 256, y + 256)), float)
        assert np.abs(np.asarray(record.open().patch(x, y, 256)) - expected).mean() < 4


def test_a_patch_fetches_only_its_own_tiles(data):
    record, fetched = sources.fetch(str(data / CORE)), []
    image = tiles.TiledImage(3000, 3000, lambda start, end: fetched.append(end - start) or record.content[start:end])
    image.patch(1400, 1400, 256)
    assert len(fetched) == 5 and sum(fetched) < len(record.content) / 15


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "tif"), ("RGBA", "png"), ("L", "jpg"), ("P", "png"), ("I;16", "tif")]
)
def test_colour_modes_and_odd_sizes(tmp_path, mode, suffix):
    image = drawn(size=400).crop((0, 0, 400, 257))
    grey = np.asarray(image.convert("L"))
    (Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else image.convert(mode)).save(
        path := tmp_path / f"a.{suffix}"
    )
    record = sources.fetch(str(path))
    assert (record.width, record.height, record.is_blank) == (400, 257, False)
    assert np.abs(np.asarray(record.open().patch(144, 1, 256).convert("L"), float) - grey[1:, 144:]).mean() < 15
    assert len(record.content) <= 3 * path.stat().st_size


def test_no_real_core_is_taken_for_blank(data):
    assert not any(sources.fetch(str(path)).is_blank for path in (data / "images/ENSG00000029363").glob("17746_B*"))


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
        server.requests, server.resumed = Counter(), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_train_hpa_from_xml_to_a_model(cli, data, tmp_path, image_server):
    assert "proteinatlas.org" in cli.refuses("submit", "train-hpa")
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
    filters = "--set=ingest.tissues=tonsil,testis", "--set=ingest.quantity=[]"
    planned = cli("submit", "train-hpa", *filters, "--dry-run").out
    assert "4 proteins" in planned and not image_server.requests
    cli("submit", "train-hpa", *filters, *BARELY_TRAINED_ON_IMAGES, "--set", "test_fraction=0.5")
    images, skipped = cli.table("image_predictions"), Dataset.open(cli.lake, "hpa").manifest["skipped"]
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
