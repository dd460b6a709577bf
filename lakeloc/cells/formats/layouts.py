"""Finding the matrices among a user's files, and telling what was passed over."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lakeloc import storage
from lakeloc.cells.formats import archives, atlases
from lakeloc.cells.formats.archives import is_archive
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.cells.formats.matrix_market import companion_names
from lakeloc.cells.formats.opening import BINARY_SUFFIXES, MATRIX_MARKET_SUFFIXES, TEXT_SUFFIXES, ZARR_MARKERS
from lakeloc.cells.formats.pipeline_outputs import FLAT_FILES, WORK_FOLDER, PipelineRun, find_runs
from lakeloc.cells.store.sample_names import sample_name
from lakeloc.errors import InputError, short_list
from lakeloc.storage import basename, is_hidden, parent

MATRIX_SUFFIXES = (*BINARY_SUFFIXES, *MATRIX_MARKET_SUFFIXES, *TEXT_SUFFIXES, "_data.gz")
NOT_A_MATRIX = re.compile(
    r"(barcodes|features|genes)(\.names)?\.(tsv|txt)|all_genes\.csv|_(rows|cols)\.txt|readme|licen[cs]e|md5|filelist|"
    r"metadata|molecule_info|feature_slice|metrics_summary|library_metrics|sample_tag_|_celltype\.csv|anno\.csv|cellassignments|cell_?info|"
    r"^samples?([._-]?(sheet|info|table|list|names?|map|ids?|annot).*)?\.|^(labels?|annotations?|manifest|samples)[._]",
    re.IGNORECASE,
)


FileUrls = dict[str, str]
"""From each file's name, as the user would spell it, to where it can be read."""


@dataclass(frozen=True)
class Discovery:
    """The matrices at a path, and notes for the user on what was chosen and what was passed over."""

    items: list[MatrixFile]
    notes: list[str]
    unpacked: list[str]
    """The temporary folder of each archive."""


def is_binary_matrix(url: str) -> bool:
    """Returns whether a file's name alone shows it to be a matrix. A text file could be a table of anything else."""
    if basename(url) in ZARR_MARKERS:
        return True
    return url.lower().endswith(MATRIX_SUFFIXES) and not url.lower().endswith(TEXT_SUFFIXES)


def matrix_locations(urls: Collection[str], root: str) -> list[str]:
    """Returns the matrices among the files under `root`. A Zarr store counts as one."""
    stores = _zarr_stores(urls)
    store_prefixes = tuple(f"{store}/" for store in stores)

    matrices = []
    for url in urls:
        if url.startswith(store_prefixes) or is_hidden(url, root) or WORK_FOLDER.search(url):
            continue
        if _is_named_like_a_matrix(url):
            matrices.append(url)
    return sorted(stores + matrices)


def _zarr_stores(urls: Collection[str]) -> list[str]:
    """Returns the outermost folders that are Zarr groups."""
    groups = {parent(url) for url in urls if basename(url) in ZARR_MARKERS}
    stores: list[str] = []
    for folder in sorted(groups, key=len):
        if not any(folder.startswith(f"{store}/") for store in stores):
            stores.append(folder)
    return stores


def _is_named_like_a_matrix(url: str) -> bool:
    """Returns whether a file has a matrix's suffix, and not the name of a list, a table or a note beside one."""
    if url.lower().endswith((*TEXT_SUFFIXES, ".h5")) and NOT_A_MATRIX.search(basename(url)):
        return False
    return url.lower().endswith(MATRIX_SUFFIXES)


def companions(url: str) -> list[str]:
    """Returns the files that belong to a matrix which is named on its own: its lists, its coordinates or its labels."""
    folder = parent(url)
    name = basename(url)
    if name.lower().endswith(MATRIX_MARKET_SUFFIXES):
        siblings = set(storage.children(folder))
        candidates = dict.fromkeys(companion_names(name))
        return [f"{folder}/{candidate}" for candidate in candidates if candidate in siblings]

    for layout in FLAT_FILES:
        if match := re.fullmatch(layout.matrix, url):
            siblings = {f"{folder}/{sibling}" for sibling in storage.children(folder)}
            return [match["run"] + table for table in layout.tables if match["run"] + table in siblings]

    item = MatrixFile(url, url)
    if not atlases.with_atlas_layout(item, {}).is_atlas:
        return []
    tables = {sibling.lower(): f"{folder}/{sibling}" for sibling in storage.children(folder)}
    item = atlases.with_atlas_layout(item, tables)
    return [table for table in (item.labels, item.tissue_labels) if table]


@contextmanager
def discover(source: str, ignored: Sequence[str]) -> Iterator[Discovery]:
    """Yields the matrices at a path, with the tables that their layouts put beside them.

    Archives stay unpacked until the context ends.
    """
    files = {file.url: file.url for file in storage.files(source) if file.url not in ignored or file.url == source}
    with ExitStack() as stack:
        files, unpacked = _unpack_archives(files, source, stack)
        is_one_file = source in files
        names = [source] if is_one_file else matrix_locations(files, source)

        runs = find_runs(names, files)
        nearby = files | {url: url for url in companions(source)}
        run_items = {name: _item_of_run(name, nearby, run) for run in runs for name in run.matrices}
        names = [name for name in names if name in run_items or not _belongs_to_a_run(name, runs)]
        redundant, notes = atlases.redundant_matrices(names)
        tables = _tables_by_name(source, nearby)

        items = []
        for name in names:
            if name in redundant:
                continue
            if name in run_items:
                items.append(run_items[name])
            else:
                url = files.get(name) or _zarr_store_url(name, files)
                items.append(atlases.with_atlas_layout(MatrixFile(name, url), tables))

        if not is_one_file:
            notes += _notes_on_runs(runs, source)
        yield Discovery(items, notes + _note_on_unread_files(source, files, items), unpacked)


def _belongs_to_a_run(name: str, runs: list[PipelineRun]) -> bool:
    return any(run.owns(name) for run in runs)


def _tables_by_name(source: str, nearby: FileUrls) -> dict[str, str]:
    """Returns the URLs of a source's visible files and of its companions, by their base names in lower case."""
    return {basename(name).lower(): url for name, url in nearby.items() if not is_hidden(name, parent(source))}


def _unpack_archives(files: FileUrls, source: str, stack: ExitStack) -> tuple[FileUrls, list[str]]:
    """Replaces each archive among the files by its contents, and so on for those inside it. Returns the folders too."""
    folders = []
    seen: set[str] = set()
    for depth in range(archives.MOST_NESTED_ARCHIVES + 1):
        runs = find_runs(matrix_locations(files, source), files)
        seen.update(files)
        packed = [name for name in files if is_archive(name) and not is_hidden(name, source)]
        packed = [name for name in packed if not WORK_FOLDER.search(name) and not _belongs_to_a_run(name, runs)]
        packed = [name for name in packed if not atlases.stays_packed(name, seen)]
        if not packed:
            break
        if depth == archives.MOST_NESTED_ARCHIVES:
            raise InputError(
                f"{packed[0]} is over the limit of {depth} archives inside each other. Unpack it yourself."
            )

        for name in packed:
            url = files.pop(name)
            folder = stack.enter_context(archives.unpacked(url, name))
            files |= {name + file.url.removeprefix(folder): file.url for file in storage.files(folder)}
            folders.append(folder)
    return files, folders


def _item_of_run(name: str, files: FileUrls, run: PipelineRun) -> MatrixFile:
    """Returns one matrix of a pipeline's run, with its sample's name and the run's table about the cells."""
    if len(run.matrices) > 1 and not all(run.matrices.values()):
        raise InputError(f"{run.prefix} has a matrix for each of several genomes. Give the folder of one: {name}.")

    sample = run.matrices[name]
    if not sample:
        run_path = re.sub(r"/?(Solo\.out/?)?$", "", run.prefix).rstrip("._")
        sample = sample_name(run_path)

    tables = (files.get(prefix + table) for prefix in run.prefixes for table in run.layout.tables)
    metadata = next(filter(None, tables), None)
    one_of_many = len(run.matrices) > 1 or run.layout.tool == "cellranger multi"
    return MatrixFile(name, files[name], sample=sample, one_of_many=one_of_many, metadata=metadata)


def _zarr_store_url(store: str, files: FileUrls) -> str:
    """Returns where a Zarr store can be read, which is the folder of its marker file."""
    markers = (f"{store}/{marker}" for marker in ZARR_MARKERS)
    return parent(next(files[marker] for marker in markers if marker in files))


def _notes_on_runs(runs: list[PipelineRun], source: str) -> list[str]:
    """Returns a note for each pipeline, which says which of its matrices are read."""
    chosen: dict[str, list[str]] = {run.layout.tool: [] for run in runs}
    for run in runs:
        chosen[run.layout.tool] += [name.removeprefix(f"{source}/") for name in run.matrices]
    return [
        f"of the output of {tool}, one matrix for each sample is read: {short_list(names, 3)}"
        for tool, names in chosen.items()
    ]


def _note_on_unread_files(source: str, files: FileUrls, items: list[MatrixFile]) -> list[str]:
    """Returns a note on the files passed over, if any. A folder in which nothing was read stands for its files."""
    read = _names_read(files, items)
    folders_read = {folder for name in read for folder in _ancestors(name)}

    unread = set()
    for name in files:
        if name in read or is_hidden(name, source):
            continue
        folders = (folder for folder in _ancestors(name) if len(folder) >= len(source))
        outermost = next((folder for folder in folders if folder not in folders_read), name)
        if outermost in read:  # a Zarr store
            continue
        relative = outermost.removeprefix(f"{source}/")
        unread.add(relative if outermost == name else f"{relative}/")

    if not unread or not items:
        return []
    return [f"these are not read: {short_list(sorted(unread), 100)}"]


def _names_read(files: FileUrls, items: list[MatrixFile]) -> set[str]:
    """Returns the names of the matrices, of their tables, and of the lists of cells and genes beside them."""
    table_urls = {url for item in items for url in (item.labels, item.tissue_labels, item.metadata)}
    read = {name for name, url in files.items() if url in table_urls}
    for item in items:
        read.add(item.name)
        if item.name.lower().endswith(MATRIX_MARKET_SUFFIXES):
            lists = {f"{parent(item.name)}/{name}" for name in companion_names(basename(item.name))}
            read |= lists & files.keys()
    return read


def _ancestors(path: str) -> Iterator[str]:
    """Yields the folders above a path, the outermost first."""
    for slash in re.finditer("/", path):
        yield path[: slash.start()]
