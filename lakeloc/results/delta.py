"""A Delta Lake table of predictions. Each run replaces the rows of its dataset and model, in one commit."""

from types import ModuleType
from typing import Any

import pyarrow as pa

from lakeloc import console, storage
from lakeloc.errors import InputError, StorageError, require_extra
from lakeloc.lake.records.schemas import PARTITIONS
from lakeloc.results.predictions import Predictions

SUFFIX = ".delta"


def check_table(url: str) -> ModuleType:
    """Checks, before any work, that a Delta table can be written at the URL. Returns the `deltalake` package."""
    deltalake = require_extra("deltalake", "delta", "A Delta table")
    storage.check_reachable(url)
    if storage.exists(f"{url}/_delta_log"):
        return deltalake
    # A first write that was killed leaves files in the partitions, and no log.
    if any(not file.url.startswith(f"{url}/dataset=") for file in storage.files(url)):
        raise InputError(f"{url} holds other files than a Delta table. Give a new folder.")
    return deltalake


def _storage_options(url: str) -> dict[str, str] | None:
    """Returns the options with which deltalake reaches a bucket as lakeloc does, and None for a folder."""
    if not storage.is_s3(url):
        return None
    connection = storage.load_s3().connection(url)
    options = {"AWS_REGION": connection.region, "AWS_REQUEST_PAYER": str(connection.requester_pays).lower()}
    if connection.endpoint_url:
        options |= {"AWS_ENDPOINT_URL": connection.endpoint_url, "AWS_ALLOW_HTTP": "true"}
    credentials = connection.credentials
    if not credentials:
        return options | {"AWS_SKIP_SIGNATURE": "true"}
    options |= {"AWS_ACCESS_KEY_ID": credentials.access_key, "AWS_SECRET_ACCESS_KEY": credentials.secret_key}
    if credentials.token:
        options["AWS_SESSION_TOKEN"] = credentials.token
    return options


def _stored_run(deltalake: ModuleType, table: Any, predicate: str) -> str | None:
    """Returns the run that wrote the table's rows which meet the predicate, or None if there are none."""
    query = deltalake.QueryBuilder().register("t", table)
    result = query.execute(f"SELECT run FROM t WHERE {predicate} LIMIT 1")
    runs = pa.table(result.read_all())["run"].to_pylist()
    return runs[0] if runs else None


def write_delta(predictions: Predictions[Any], url: str) -> None:
    """Replaces the rows of this dataset and model in the Delta table, unless it has this run's already."""
    deltalake = check_table(url)
    publication = predictions.publication
    schema = predictions.table.with_partitions
    options = _storage_options(url)
    predicate = f"dataset = '{publication.dataset}' AND model = '{publication.model}'"  # names hold no quotes

    try:
        if storage.exists(f"{url}/_delta_log") and deltalake.DeltaTable.is_deltatable(url, options):
            table = deltalake.DeltaTable(url, storage_options=options)
            stored_columns = {field.name for field in table.schema().fields}
            if not stored_columns <= set(schema.names):
                raise InputError(f"{url} is a table of something else than {predictions.table.name}. Give another.")
            if _stored_run(deltalake, table, predicate) == publication.run:
                console.say(f"{url} has this result already")
                return

        batches = (batch for rows in predictions.with_partitions() for batch in rows.to_batches())
        deltalake.write_deltalake(
            url,
            pa.RecordBatchReader.from_batches(schema, batches),
            partition_by=PARTITIONS.names,
            mode="overwrite",
            predicate=predicate,
            schema_mode="merge",  # a later release adds columns
            storage_options=options,
            commit_properties=deltalake.CommitProperties({"lakeloc.run": publication.run}),
        )
    except deltalake.exceptions.DeltaError as error:
        raise StorageError(f"{url} could not be written ({str(error).splitlines()[0]}). Run it again.") from error
