"""A pseudobulk as a file: an AnnData, or genes × samples beside a table of those samples, as edgeR takes them."""

import anndata
import pandas as pd
import pyarrow as pa

from lakeloc.cells.export.hdf5_output import write_h5ad
from lakeloc.cells.export.rds_file import write_frames
from lakeloc.lake.root import Lake
from lakeloc.results.export import ExportOptions, write_rows_as_csv
from lakeloc.results.outputs import writing_output


def files_of(target: str) -> list[str]:
    """Returns the files that a target stands for. NAME.csv has NAME-samples.csv beside it."""
    stem, _, suffix = target.rpartition(".")
    return [target, f"{stem}-samples.{suffix}"] if suffix.lower() == "csv" else [target]


def write_sums(lake: Lake, sums: anndata.AnnData, target: str) -> None:
    """Writes a pseudobulk in the format that the target's suffix names."""
    counts = pd.DataFrame(sums.X.T, sums.var_names, sums.obs_names, copy=False)
    with writing_output(lake, target) as draft:
        if target.lower().endswith(".h5ad"):
            write_h5ad(sums, draft)
        elif target.lower().endswith(".rds"):
            write_frames({"counts": counts, "samples": sums.obs, "genes": sums.var}, draft)
        else:
            with writing_output(lake, files_of(target)[1]) as of_samples:
                write_rows_as_csv([_with_row_names(sums.obs)], of_samples, ExportOptions())
                write_rows_as_csv([_with_row_names(counts)], draft, ExportOptions())


def _with_row_names(frame: pd.DataFrame) -> pa.Table:
    """Returns a table whose first column has the index and no name, which is how R writes row names."""
    return pa.Table.from_pandas(frame, preserve_index=False).add_column(0, "", pa.array(frame.index, pa.string()))
