"""A bucket that fails now and then, refuses, or cannot commit."""

import json
import random
from unittest.mock import patch

import anndata
import pytest
import yaml

import lakeloc
from lakeloc import storage
from lakeloc.errors import StorageError
from lakeloc.storage import s3
from tests.s3_proxy import s3_proxy
from tests.support import Cli, bucket_policy, finished


@pytest.fixture
def night(s3_cli, islets, exported, tmp_path):
    """Puts items of twenty cells in the inbox, and returns the command that takes them."""

    def prepare(n_items, **keys):
        for number in range(n_items):
            islets[20 * number : 20 * number + 20].copy().write_h5ad(tmp_path / "item.h5ad")
            s3_cli.lake.write(f"inbox/item-{number}.h5ad", (tmp_path / "item.h5ad").read_bytes())
        s3_cli.lake.write_new({f"raw/model/{path.name}": path.read_bytes() for path in exported.iterdir()})
        job = {"kind": "annotate-new", "settle_seconds": 0, "routes": [{"match": "*", "model": "raw/model", **keys}]}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        return "submit", tmp_path / "job.yaml", "--engine=local"

    return prepare


@pytest.fixture
def through(s3_server, monkeypatch):
    """Sends this process's own requests through a proxy, or to the server again. Retries do not wait."""
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda **_: 0.01)

    def use(server):
        port = s3_server.port if server is s3_server else server.server_port
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        s3.Bucket.clear_instance_cache()

    yield use
    s3.Bucket.clear_instance_cache()


def policy_for(cli):
    text = json.dumps(bucket_policy()).replace("example-bucket/lake", cli.root.removeprefix("s3://"))
    return json.loads(text.replace("example-bucket", "bucket"))


def test_a_night_of_ten_items_while_a_tenth_of_the_requests_fail(s3_cli, s3_server, night, through, islets, exported):
    command, rng, faults = night(10), random.Random(0), [500, 503, 409, "cut", "lost answer"]
    with s3_proxy(s3_server, lambda _: rng.choice(faults) if rng.random() < 0.1 else None) as proxy:
        through(proxy)
        err = s3_cli(*command).err
    through(s3_server)
    assert all(proxy.faults[fault] > 10 for fault in faults) and "warning: item-" not in err
    cells = s3_cli.table("cell_predictions").set_index("cell_id")["cell_type"]
    expected = lakeloc.load_model(exported).predict(islets[:200])["cell_type"]
    assert len(cells) == 200 and cells.to_dict() == expected.to_dict()
    assert set(s3_cli.table("runs")["status"]) == {"succeeded"} and "No damage" in s3_cli("verify").out


def test_an_item_that_the_store_fails_to_deliver_is_tried_again(s3_cli, s3_server, night, through):
    command, broken = night(2), ["/inbox/item-0.h5ad"]
    with s3_proxy(s3_server, lambda request: 500 if request.path.endswith(tuple(broken)) else None) as proxy:
        through(proxy)
        with patch.object(s3, "ATTEMPTS", 2):
            assert "kept failing" in s3_cli(*command, status=1).err
        assert set(s3_cli.table("cell_predictions")["dataset"]) == {"item-1"}
        broken.clear()
        s3_cli(*command)
        assert set(s3_cli.table("cell_predictions")["dataset"]) == {"item-0", "item-1"}


def test_a_body_that_keeps_breaking_off_is_the_store_s_fault_and_not_the_file_s(s3_cli, s3_server, through):
    s3_cli.lake.write("raw/file", bytes(100))
    url = s3_cli.lake.url("raw/file")
    with s3_proxy(s3_server, lambda request: "cut" if request.command == "GET" else None) as proxy:
        through(proxy)
        with (
            patch.object(s3.Bucket, "retries", 2),
            storage.filesystem(url).open(url) as file,
            pytest.raises(StorageError, match="raw/file: the store kept failing"),
        ):
            file.read()


@pytest.mark.parametrize("path", ["raw/file", "raw/absent"])
@pytest.mark.parametrize("fault", [409, 500, "cut"])
def test_a_read_that_fails_once_is_sent_again(s3_cli, s3_server, through, path, fault):
    lake = s3_cli.lake
    lake.write("raw/file", b"content")
    expected, faults = lake.read(path), iter([fault])
    with s3_proxy(s3_server, lambda _: next(faults, None)) as proxy:
        through(proxy)
        assert lake.read(path) == expected and proxy.faults[fault] == 1


def test_a_write_carries_no_checksum_that_other_stores_reject(s3_cli, s3_server, through):
    headers = set()
    with s3_proxy(s3_server, lambda request: headers.update(map(str.lower, request.headers))) as proxy:
        through(proxy)
        s3_cli.lake.write("raw/file", b"content")
        assert s3_cli.lake.read("raw/file") == b"content"
    assert "authorization" in headers
    assert not [name for name in headers if "checksum" in name]


@pytest.mark.parametrize("answer", ["no condition", 501])
def test_a_store_without_conditional_writes_is_refused_before_any_work(s3_cli, s3_server, night, through, answer):
    night(1)
    with s3_proxy(s3_server, lambda request: answer if "If-None-Match" in request.headers else None) as proxy:
        through(proxy)
        assert "If-None-Match" in s3_cli.refuses("ingest", "cells", "inbox/item-0.h5ad", "--name=a")
        assert s3_cli.lake.files("datasets") == []


def test_a_delivery_to_a_bucket_that_is_missing_is_made_up(s3_cli, night):
    bucket = f"customer-{s3_cli.root[-8:]}"
    command = night(1, to=[f"s3://{bucket}/{{folder}}/{{name}}.h5ad", "out/{name}.csv"])
    assert "the next run tries again" in s3_cli(*command, status=1).err
    assert s3_cli.lake.files("out") == ["out/item-0.csv"]
    storage.filesystem("s3://").mkdir(bucket)
    s3_cli(*command)
    with storage.local_copy(f"s3://{bucket}/item-0.h5ad") as copy:
        assert anndata.read_h5ad(copy).obs["lakeloc_best_guess"].count() == 20
    assert len(s3_cli.lake.files("nights")) == 2


def test_the_shipped_policy_allows_a_night_and_a_removal_and_protects_the_inbox(s3_cli, s3_server, night):
    command, user = night(1), s3_server.credentials(policy_for(s3_cli))
    assert "warning: s3://" not in finished(s3_cli.start(*command, **user)).err
    over_the_inbox = "export", "item-0", "--model=pancreas", "--to", f"{s3_cli.root}/inbox/a.csv"
    assert "AccessDenied" in finished(s3_cli.start(*over_the_inbox, **user), status=1).err
    finished(s3_cli.start("rm", "item-0", "--yes", **user))
    assert s3_cli.lake.files("datasets/item-0/data") == [] and s3_cli.lake.files("work") == []


def test_without_the_right_to_delete_jobs_work_and_rm_and_clean_fail(s3_cli, s3_server, night, monkeypatch):
    policy = policy_for(s3_cli)
    policy[-1]["Action"].remove("s3:DeleteObject")
    command, user = night(1), s3_server.credentials(policy)
    assert "`lakeloc clean` removes what is left" in finished(s3_cli.start(*command, **user)).err
    before = s3_cli.lake.files("")
    for name, value in user.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lakeloc.lake.upkeep.abandoned.ABANDONED_AFTER_SECONDS", -5)
    s3.Bucket.clear_instance_cache()
    try:
        for refused in (("rm", "item-0", "--yes"), ("clean",)):
            outcome = Cli(s3_cli.root)(*refused, status=1)
            assert "refused to delete" in outcome.err and "Removed" not in outcome.out
        assert s3_cli.lake.files("") == before and len(s3_cli.table("cell_predictions")) == 20
    finally:
        s3.Bucket.clear_instance_cache()
