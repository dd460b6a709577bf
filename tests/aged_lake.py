"""A lake after many nights, and the requests that each command makes to it."""

from datetime import UTC, datetime

import yaml

from lakeloc.lake.commits.runs import RunRow, runs_table
from lakeloc.pipelines.inbox import Inbox
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.storage.parquet import parquet_bytes
from tests.s3_proxy import s3_proxy
from tests.support import finished

NIGHTLY = {"kind": "annotate-new", "settle_seconds": 0, "routes": [{"match": "**", "model": "raw/model"}]}
FAILED_RUNS = "SELECT source, error FROM runs WHERE kind = 'annotate-new' AND status = 'failed'"


def age(cli, cells, model, n_datasets, n_runs):
    """Runs two real nights, and copies the first one's records. `cells` is an h5ad file and `model` a folder."""
    lake = cli.lake
    lake.write_new({f"raw/model/{path.name}": path.read_bytes() for path in model.iterdir()})
    lake.write_new({f"inbox/{name}.h5ad": cells.read_bytes() for name in ("first", "second")})
    job = cells.with_name("nightly.yaml")
    job.write_text(yaml.safe_dump(NIGHTLY))
    cli("submit", job, "--engine=local")

    records = [path for area in ("datasets", "tables", "history") for path in lake.files(area)]
    records = {path: lake.read(path) for path in records if "first/" in path and "/data/" not in path}
    records["inbox/first.h5ad"] = b"not read again"
    for number in range(n_datasets - 2):
        lake.write_new({path.replace("first", f"night-{number}"): content for path, content in records.items()})
    inbox = Inbox(lake, parse_spec(NIGHTLY, "nightly"))
    for item in inbox.unfinished:
        inbox.save_state(item, inbox.state(item).model_copy(update={"done": [item.work_key]}))

    lake.write_new({f"tables/runs/{number}.parquet": _run(number) for number in range(n_runs)})
    cli("submit", job, "--engine=local")
    cli("clean")
    return job


def _run(number):
    now = datetime.now(UTC)
    row = RunRow(
        run=f"run-{number}",
        attempt=str(number),
        parent_run=None,
        kind="annotate-new",
        status="succeeded" if number % 10 else "failed",
        spec=yaml.safe_dump(NIGHTLY),
        started_at=now,
        finished_at=now,
        warnings=[],
    )
    return parquet_bytes(runs_table([row]))


def count_requests(server, cli, job):
    """Runs each command in a process of its own. Returns its requests and its output, by its title."""
    commands = {
        "show": ["show", "first"],
        "annotate": ["annotate", "first", "--model", f"{cli.root}/raw/model", "--force"],
        "a night with nothing new": ["submit", job, "--engine=local"],
        "ls": ["ls"],
        "the query for failed runs": ["query", FAILED_RUNS, "--format=csv"],
        "rm": ["rm", "second", "--yes"],
    }
    counted = {}
    for title, arguments in commands.items():
        with s3_proxy(server, lambda _: None) as proxy:
            out = finished(cli.start(*arguments, **proxy.environment)).out
        counted[title] = proxy.faults[None], out
    return counted
