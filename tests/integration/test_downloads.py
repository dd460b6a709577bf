"""The files that a job downloads for itself."""

import gzip
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from lakeloc import storage
from lakeloc.lake.records.datasets import Dataset
from lakeloc.pipelines import download_pieces
from lakeloc.storage import web
from tests.support import bucket_policy, small_cells, wait_until

COUNTS = small_cells(60).to_df().T.astype(int).to_csv().encode()
JOB = "{kind: ingest-cells, name: study, sources: raw/study, downloads: {raw/study: '%s'}}"


@pytest.fixture
def job(publisher, tmp_path, monkeypatch):
    monkeypatch.setattr(web, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr(download_pieces, "BYTES_PER_PIECE", 1000)
    publisher.add_to_figshare(1, 2, "counts.csv", COUNTS)
    (tmp_path / "job.yaml").write_text(JOB % "figshare://1/2")
    return "submit", tmp_path / "job.yaml"


def downloaded(lake):
    [path] = [path for path in lake.files("downloads") if not path.endswith(".json")]
    return lake.read(path)


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_download_survives_broken_connections_and_happens_once(cli, job, publisher, knows_ranges):
    publisher.knows_ranges = knows_ranges
    n_breaks = web.ATTEMPTS + 1
    publisher.breaks = [150 if knows_ranges else 150 * (number + 1) for number in range(n_breaks)]
    assert "Downloading counts.csv (MB): 1/1" in cli(*job).err
    assert publisher.starts(2) == [150 * number for number in range(n_breaks + 1)]
    assert downloaded(cli.lake) == COUNTS and cli.lake.files("work") == cli.lake.files("raw") == []

    publisher.requests.clear()
    assert "stored already" in cli(*job).err and "60 cells" in cli(*job, "--dry-run").out
    assert not publisher.requests


def test_a_download_streams_into_a_bucket_within_its_policy(s3_cli, job, publisher, monkeypatch):
    monkeypatch.setattr(download_pieces, "BYTES_PER_PIECE", len(COUNTS) // 3)
    publisher.breaks = [len(COUNTS) // 2]
    s3_cli(*job)
    assert downloaded(s3_cli.lake) == COUNTS and Dataset.open(s3_cli.lake, "study").manifest.n_rows == 60
    writable = {resource.split("/")[2] for resource in bucket_policy()[-1]["Resource"]}
    assert "downloads" in s3_cli.lake.children("") and set(s3_cli.lake.children("")) <= writable


@pytest.mark.faults
def test_a_killed_job_goes_on_from_its_pieces(cli, publisher, tmp_path):
    piece = download_pieces.BYTES_PER_PIECE
    publisher.add_to_figshare(1, 2, "counts.csv", COUNTS)
    publisher.add_to_figshare(1, 3, "notes.bin", notes := os.urandom(3 * piece))
    (job := tmp_path / "job.yaml").write_text(JOB.replace("'%s'", "['figshare://1/3', 'figshare://1/2']"))
    publisher.breaks = [2 * piece + 100]
    publisher.may_hang_up.clear()
    with cli.start("submit", job) as process:
        wait_until(lambda: list(Path(cli.root).glob("work/download-*/000001")))
        process.kill()
    assert cli.lake.files("downloads") == []

    cli("submit", job)
    assert publisher.starts(3) == [0, piece]
    assert next(Path(cli.root).glob("downloads/*/notes.bin")).read_bytes() == notes


def test_a_file_with_another_checksum_is_not_kept(cli, job, publisher):
    publisher.files["/s3/2"] = COUNTS[:-2] + b"9\n"
    assert "checksum" in cli(*job, status=1).err and cli.lake.files("downloads") == cli.lake.files("work") == []
    publisher.files["/s3/2"] = COUNTS
    cli(*job)


def test_the_pieces_of_a_file_that_has_changed_are_not_used(cli, job, publisher, monkeypatch):
    job[1].write_text(JOB % "https://example.org/counts.csv.gz")
    publisher.files["/example.org/counts.csv.gz"] = old = gzip.compress(COUNTS, 0, mtime=1)
    publisher.knows_ranges = False
    monkeypatch.setattr(download_pieces, "BYTES_PER_PIECE", 400)
    publisher.breaks = [1500] * 20
    assert "keeps failing" in cli(*job, status=1).err and len(cli.lake.files("work")) == 3

    publisher.files["/example.org/counts.csv.gz"] = new = gzip.compress(COUNTS, 0, mtime=2)
    publisher.modified, publisher.breaks = "Tue, 20 Jun 2023 08:00:00 GMT", []
    cli(*job)
    assert downloaded(cli.lake) == new != old


@pytest.mark.parametrize(("status", "cause"), [(202, "HTTP Error 202"), (200, "a web page"), (404, "HTTP 404")])
def test_an_answer_that_is_not_the_file_names_the_way_round(cli, job, publisher, status, cause):
    job[1].write_text(JOB % "https://example.org/counts.csv")
    publisher.files["/example.org/counts.csv"], publisher.status = COUNTS, status
    message = cli(*job, status=1).err
    assert cause in message and f"{cli.root}/raw/study/" in message and cli.lake.files("downloads") == []


def test_a_dry_run_tells_the_size_and_fetches_nothing(cli, job, publisher):
    publisher.add_to_figshare(1, 2, "counts.csv", bytes(2_500_000))
    assert "would download 2.5 MB" in cli(*job, "--dry-run").out
    assert not publisher.starts(2) and cli.lake.children("") == []


def test_the_users_files_win_and_a_mistyped_source_downloads_nothing(cli, job, publisher):
    assert "no such file" in cli.refuses(*job, "--set=sources=raw/stduy")
    cli.lake.write("raw/study/mine.csv", COUNTS)
    assert "mine.csv" in cli(*job).err and not publisher.requests


def test_a_download_that_was_removed_is_not_repeated_for_a_stored_dataset(cli, job, publisher):
    cli(*job)
    cli.lake.remove("downloads")
    assert "--force" in cli.refuses(*job) and len(publisher.starts(2)) == 1
    cli(*job, "--force")
    assert downloaded(cli.lake) == COUNTS


def test_both_clients_go_through_the_proxy(publisher, monkeypatch):
    publisher.files["/models.json"] = b"{}"
    monkeypatch.setenv("http_proxy", publisher.address)
    monkeypatch.setenv("no_proxy", "")
    closed = "http://127.0.0.1:9/models.json"
    assert storage.read(closed) == b"".join(web.stream(closed, attempts=1)) == b"{}"
    assert publisher.requests == [(closed, 0)] * 2
