"""A Delta Lake table of predictions. Each run replaces the rows of its dataset and model, in one commit."""

import os
from types import ModuleType
from typing import Any

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import InputError, StorageError, require_extra
from lakeloc.lake import storage
from lakeloc.lake.schemas import PARTITIONS
from lakeloc.results.predictions import Predictions

SUFFIX = ".delta"


def check_table(url: str) -> ModuleType:
    """Before any work. Returns the `deltalake` package."""
    deltalake = require_extra("deltalake", "delta", "A Delta table")
    storage.check_reachable(url)
    found = storage.files(url) if not storage.exists(f"{url}/_delta_log") else []
    # A first write that was killed leaves files in the partitions, and no log.
    if any(not file.url.startswith(f"{url}/dataset=") for file in found):
        raise InputError(f"{url} holds other files than a Delta table. Give a new folder.")
    return deltalake


def write_delta(predictions: Predictions[Any], url: str) -> None:
    deltalake, run, schema = check_table(url), predictions.publication, predictions.table.with_partitions
    plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    options = {"AWS_ALLOW_HTTP": "true"} if storage.is_s3(url) and plain_http else None
    own = f"dataset = '{run.dataset}' AND model = '{run.model}'"  # names hold no quotes
    try:
        if storage.exists(f"{url}/_delta_log") and deltalake.DeltaTable.is_deltatable(url, options):
            table = deltalake.DeltaTable(url, storage_options=options)
            if not {field.name for field in table.schema().fields} <= set(schema.names):
                raise InputError(f"{url} is a table of something else than {predictions.table.name}. Give another.")
            held = deltalake.QueryBuilder().register("t", table).execute(f"SELECT run FROM t WHERE {own} LIMIT 1")
            if pa.table(held.read_all())["run"].to_pylist() == [run.run]:
                console.say(f"{url} has this result already")
                return
        batches = (batch for rows in predictions.with_partitions() for batch in rows.to_batches())
        deltalake.write_deltalake(
            url,
            pa.RecordBatchReader.from_batches(schema, batches),
            partition_by=PARTITIONS.names,
            mode="overwrite",
            predicate=own,
            schema_mode="merge",  # a later release adds columns
            storage_options=options,
            commit_properties=deltalake.CommitProperties({"lakeloc.run": run.run}),
        )
    except deltalake.exceptions.DeltaError as error:
        raise StorageError(f"{url} could not be written ({str(error).splitlines()[0]}). Run it again.") from error
