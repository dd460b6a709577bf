"""The models that ship with lakeloc, and models on the Hugging Face hub."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from lakeloc.lake.models.stored import StoredModel, ready_made
from lakeloc.pipelines.jobfile import read_job
from tests.support import finished

COMMIT = "1" * 40


def test_each_has_a_job_a_card_and_terms_and_all_are_small(cli):
    listed = {row["name"]: row for row in json.loads(cli("models", "--format=json").out)}
    assert {"human-blood", "human-pancreas", "mouse-pancreas", "human-atlas", "mouse-atlas"} <= set(listed)
    of_cells = {name: folder for name, folder in ready_made().items() if listed[name]["for"] != "images"}
    for name, folder in of_cells.items():
        card, readme = StoredModel.at(folder).card, Path(folder, "README.md").read_text()
        assert card.about.model_dump(exclude_none=True) == read_job(f"train-{name}")["about"]
        assert set(card.label_ids) == set(card.labels) and listed[name]["for"] == f"{name.split('-')[0]} cells"
        assert all(words in readme for words in ("## Sources", "is not for", "nearest normal type", "model-labelled"))
        peer = "SingleR" if name.endswith("-atlas") else "CellTypist"
        assert peer in readme and peer in cli("show", name).out
    assert sum(path.stat().st_size for each in of_cells.values() for path in Path(each).iterdir()) <= 25e6


def test_a_model_in_the_lake_wins_over_its_ready_made_namesake(cli, islets, tmp_path):
    islets[:300].copy().write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model=human-pancreas")
    assert "type B pancreatic cell" in set(cli.table("cell_predictions")["cell_type"])
    cli("train", "a", "--model=human-pancreas", "--preset=tiny")
    assert "with human-pancreas@v1" in cli("annotate", "a", "--model=human-pancreas").out
    assert "beta" in set(cli.table("cell_predictions", model="human-pancreas")["cell_type"])
    assert "human-blood" in cli.refuses("annotate", "a", "--model=human-blod")


@pytest.fixture
def hub(exported):
    """A stand-in that answers as the hub does. The client is the hub's own."""

    class Files(BaseHTTPRequestHandler):
        def do_HEAD(self):
            owner, name, _, revision, file = (
                self.path.strip("/").split("/")[-5:] if "/resolve/" in self.path else [""] * 5
            )
            checks = {"Repo": (owner, name) == ("lab", "islets"), "Revision": revision in ("main", "v1", COMMIT)}
            absent = next(
                (kind for kind, ok in (checks | {"Entry": (exported / file).is_file()}).items() if not ok), None
            )
            content = b"" if absent else (exported / file).read_bytes()
            self.send_response(404 if absent else 200)
            headers = {"X-Error-Code": f"{absent}NotFound"} if absent else {"ETag": hashlib.sha1(content).hexdigest()}
            for key, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(content)}).items():
                self.send_header(key, str(value))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_comes_from_the_hub_and_then_from_the_cache(cli, hub, exported, islets, tmp_path, monkeypatch):
    from huggingface_hub import ModelCard

    assert ModelCard.load(exported / "README.md").data.library_name == "lakeloc"
    islets[:100].copy().write_h5ad(tmp_path / "a.h5ad")
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "cache"),
        "NO_PROXY": "*",
    }

    def annotate(model, status=0):
        return finished(cli.start("annotate", tmp_path / "a.h5ad", "--model", model, "--force", **settings), status)

    assert "accuracy 1.000" in annotate("hf://lab/islets@v1").out
    assert "The hub has no hf://lab/islets@v2" in annotate("hf://lab/islets@v2", 2).err
    hub.shutdown()
    hub.server_close()
    assert "accuracy 1.000" in annotate("hf://lab/islets@v1").out
    assert set(cli.table("cell_predictions")["model"]) == {"pancreas"}
