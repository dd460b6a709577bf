"""The name under which a model's results are published.

A model in the lake has its own name. An exported one has the name on its card only while no other model has it, and
otherwise the start of its weights' hash is added.
"""

from typing import Any

from lakeloc import console
from lakeloc.lake.commits import journal
from lakeloc.lake.commits.tables import published_files, read_footer
from lakeloc.lake.models.copies import was_ready_made
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import with_hash_suffix
from lakeloc.lake.records.versions import MODEL, Versions
from lakeloc.lake.root import STATE, Lake


def _marker_path(name: str) -> str:
    """Returns the path of the file that holds the weights' hash of the exported model that has taken this name."""
    return f"{STATE}/models/{name}.sha256"


def published_name(lake: Lake, model: StoredModel[Any]) -> str:
    """Returns the name for a model's results. The caller is about to publish, so a free name is claimed."""
    name = model.card.name
    if model.number:
        _take_over_name(lake, name)
        return name
    if not Versions(lake, MODEL, name).newest():
        weights_hash = model.weights_sha256.encode()
        marker = _marker_path(name)
        if lake.create(marker, weights_hash) or lake.read(marker) == weights_hash:
            return name
        if model.title and was_ready_made(lake, (lake.read(marker) or b"").decode()):
            lake.write(marker, weights_hash)  # a ready-made model follows its forerunner
            return name
    return with_hash_suffix(name, model.weights_sha256)


def _take_over_name(lake: Lake, name: str) -> None:
    """Moves aside the results of an exported model that had the name before the lake's own model was trained."""
    marker = _marker_path(name)
    owner_hash = (lake.read(marker) or b"").decode()
    if not owner_hash:
        return

    footers = {path: read_footer(lake, path) for path in published_files(lake, "model", name)}
    paths = [path for path, footer in footers.items() if footer and footer.weights_sha256 == owner_hash]

    new_name = with_hash_suffix(name, owner_hash)
    copies = [(path, path.replace(f"/model={name}/", f"/model={new_name}/")) for path in paths]
    journal.carry_out(lake, journal.Commit(copies=copies, removals=[*paths, marker]))
    if paths:
        console.warn(f"the results of the exported model {name} are now under the name {new_name}.")
