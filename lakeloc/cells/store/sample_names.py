"""What names a cell's sample: a column of its file, or else the file's name, which the dataset's manifest keeps."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.lake.records.datasets import match_column

SAMPLE = "sample"
RUN_COLUMNS = (SAMPLE, "sample_id", "orig.ident")
SAMPLE_COLUMNS = (*RUN_COLUMNS, "library_id", "donor", "donor_id", "batch")
"""The names of a column of samples, best first. The later ones may be pooled in one run of the instrument."""
POOLED_COLUMNS = (*SAMPLE_COLUMNS, "hash.ID", "MULTI_ID", "Assignment", "Sample_Tag")
"""The columns in which hashing or genotypes may have named the samples of a pool."""
TAG_COLUMNS = (*POOLED_COLUMNS, "HTO_classification.global", "Classification", "DROPLET.TYPE")
"""Those, and the columns in which Seurat, HashSolo and demuxlet only tell single cells from doublets."""
DOUBLET_TAGS = ("doublet", "doublets", "multiplet", "dbl")
OTHER_TAGS = ("negative", "negatives", "unassigned", "undetermined", "ambiguous", "blank", "")
MOST_FOLDERS_IN_A_NAME = 4
PIPELINE_NAME = r"[._]?((sample_)?(filtered|raw)_\w+_bc_matri\w+|matrix|outs|count)(\..*)?$"
"""What a pipeline calls the same file or folder of every sample."""
FORMAT_SUFFIXES = r"(\.(gz|bz2|xz|zst|tar|tgz|zip|zarr|h5ad|h5mu|h5|loom|rds|rda|rdata|mtx|csv|tsv|txt))+$"


def sample_columns(columns: Iterable[str], names: Sequence[str] = SAMPLE_COLUMNS) -> list[str]:
    """Returns those of a table's columns that can name its samples, best first."""
    columns = list(columns)
    return [column for name in names if (column := match_column(name, columns))]


def without_tags(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns a column of samples with null for a pool's tags, such as `Doublet` and `Negative`, which name none."""
    distinct = {name: name.strip().casefold() for name in pc.unique(names).drop_null().to_pylist()}
    is_sorted_fraction = len(distinct) == 1 or "positive" in distinct.values()
    tags = DOUBLET_TAGS if is_sorted_fraction else DOUBLET_TAGS + OTHER_TAGS
    present = pa.array([name for name, key in distinct.items() if key in tags], pa.string())
    return pc.if_else(pc.is_in(names, present), None, names) if len(present) else names


def untagged_columns(index: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Returns a table's columns of samples, each `without_tags`."""
    columns = sample_columns(index.column_names, POOLED_COLUMNS)
    return {name: without_tags(index[name].cast(pa.string())) for name in columns}


def tagged_doublets(index: pa.Table) -> np.ndarray:
    """Marks the barcodes that any column of samples or of tags calls a doublet."""
    is_doublet = np.zeros(index.num_rows, bool)
    for name in sample_columns(index.column_names, TAG_COLUMNS):
        is_doublet |= pc.is_in(pc.utf8_lower(index[name]), pa.array(DOUBLET_TAGS)).to_numpy()
    return is_doublet


def _distinctive_parts(source: str, suffixes: str) -> list[str]:
    """Returns the parts of a path that can tell samples apart, from the last to the first."""
    without_genome = re.sub(r"(_matrices)/[^/]+/", r"\1/", source)
    parts = (re.sub(f"{PIPELINE_NAME}|{suffixes}", "", part) for part in reversed(without_genome.split("/")))
    return [part for part in parts if part]


def sample_name(source: str) -> str:
    """Returns what a person would call the sample in a file, if there were no other: `P7` for `P7.counts.csv`."""
    return next(iter(_distinctive_parts(source, r"\.[a-z].*$")), "sample")


def _longer_names(source: str, short_name: str) -> list[str]:
    """Returns the short name, the file's whole name, and that name after ever more of its folders."""
    name, *folders = _distinctive_parts(source, f"(?i:{FORMAT_SUFFIXES})") or [short_name]
    names = [short_name, name]
    for folder in folders[:MOST_FOLDERS_IN_A_NAME]:
        names.append(f"{folder}_{names[-1]}")
    return names


def unique_sample_names(short_names: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
    """Returns a name for each source that no other has, and that is not `taken`. `short_names` is by source.

    Sources that share a name all get longer ones, so that `ctl/rep1` and `ko/rep1` become `ctl_rep1` and `ko_rep1`.
    """
    candidates = {source: _longer_names(source, name) for source, name in short_names.items()}
    names: dict[str, str] = {}
    used = set(taken)
    for length in range(2 + MOST_FOLDERS_IN_A_NAME):
        proposed = {source: longer[: length + 1][-1] for source, longer in candidates.items() if source not in names}
        n_proposals = Counter(proposed.values())
        names |= {source: name for source, name in proposed.items() if n_proposals[name] == 1 and name not in used}
        used.update(names.values())

    for source in sorted(short_names.keys() - names.keys()):  # such as a.h5ad beside a.loom
        numbered = (f"{short_names[source]}_{number}" for number in count(1))
        names[source] = next(name for name in numbered if name not in used)
        used.add(names[source])
    return names
