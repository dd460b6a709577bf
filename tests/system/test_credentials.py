"""Buckets that need other credentials than the lake's, or none, and credentials that have lapsed."""

import json
import uuid

import boto3
import pytest

from tests.s3_proxy import s3_proxy
from tests.servers import NO_CREDENTIALS, S3Server, free_port
from tests.support import Cli, finished, small_cells


@pytest.fixture
def content(tmp_path):
    small_cells().write_h5ad(tmp_path / "cells.h5ad")
    return (tmp_path / "cells.h5ad").read_bytes()


def ingest(cli, bucket, status=0, **environment):
    return finished(cli.start("ingest", "cells", f"s3://{bucket}/cells.h5ad", "--name=cells", **environment), status)


def test_an_expired_token_is_named(s3_cli, s3_server):
    with s3_proxy(s3_server, lambda _: 400) as proxy:
        err = finished(s3_cli.start("ls", **proxy.environment), status=2).err
    assert "credentials have expired" in err and "Log in again" in err


def test_an_sso_profile_that_is_not_logged_in_is_named(s3_cli, tmp_path):
    (tmp_path / "config").write_text(
        "[profile lab]\nsso_session = lab\nsso_account_id = 111122223333\nsso_role_name = reader\n"
        "[sso-session lab]\nsso_start_url = https://lab.invalid/start\nsso_region = us-east-1\n"
    )
    settings = NO_CREDENTIALS | {"AWS_PROFILE": "lab", "AWS_CONFIG_FILE": str(tmp_path / "config")}
    err = finished(s3_cli.start("ls", HOME=str(tmp_path), **settings), status=2).err
    assert "aws sso login" in err and len(err.splitlines()) == 1


@pytest.mark.parametrize("actions", [["s3:GetObject", "s3:ListBucket"], ["s3:GetObject"]], ids=["listed", "unlisted"])
def test_a_public_bucket_needs_no_credentials(cli, s3_server, content, actions):
    s3_server.publish(bucket := uuid.uuid4().hex, actions)
    boto3.client("s3").put_object(Bucket=bucket, Key="cells.h5ad", Body=content)
    assert "20 cells" in ingest(cli, bucket, **NO_CREDENTIALS).out


def test_a_source_on_another_store_for_which_the_requester_pays(s3_cli, content, tmp_path):
    payers = set()
    with (
        S3Server(port := free_port(), tmp_path / "other") as other,
        s3_proxy(other, lambda request: payers.add(request.headers["x-amz-request-payer"])) as proxy,
    ):
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        client.create_bucket(Bucket="elsewhere")
        client.put_object(Bucket="elsewhere", Key="cells.h5ad", Body=content)
        assert "does not exist" in ingest(s3_cli, "elsewhere", status=2).err

        access = {"endpoint_url": proxy.environment["AWS_ENDPOINT_URL"], "requester_pays": True}
        assert "20 cells" in ingest(s3_cli, "elsewhere", LAKELOC_BUCKETS=json.dumps({"elsewhere": access})).out
    assert payers == {"requester"}
    assert "cannot be read" in ingest(s3_cli, "elsewhere", status=2, LAKELOC_BUCKETS="{elsewhere: {pays: 1}}").err


def test_a_lake_in_a_public_bucket_is_not_read_without_credentials(s3_server):
    s3_server.publish(bucket := uuid.uuid4().hex)
    err = finished(Cli(f"s3://{bucket}/lake").start("ls", **NO_CREDENTIALS), status=2).err
    assert "Unable to locate credentials" in err


def test_a_delta_table_on_another_store(pancreas, s3_server, tmp_path, monkeypatch):
    with S3Server(port := free_port(), tmp_path / "other"):
        endpoint_url = f"http://127.0.0.1:{port}"
        client = boto3.client("s3", endpoint_url=endpoint_url)
        client.create_bucket(Bucket="tables")
        monkeypatch.setenv("LAKELOC_BUCKETS", json.dumps({"tables": {"endpoint_url": endpoint_url}}))
        pancreas("export", "reference", "--model=pancreas", "--to=s3://tables/cells.delta")
        assert client.list_objects_v2(Bucket="tables", Prefix="cells.delta/_delta_log/")["KeyCount"]
