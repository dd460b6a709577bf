"""The current results at one moment, for a query that reads several tables while jobs may be publishing."""

from dataclasses import dataclass

from lakeloc import storage
from lakeloc.lake.commits.tables import read_footer
from lakeloc.lake.records.registry import all_formats, result_tables
from lakeloc.lake.records.schemas import COMPARISON_NAMES
from lakeloc.lake.root import Lake


@dataclass(frozen=True)
class Snapshot:
    """For each dataset and model, the files of one run. They lie in history/, where no file is ever replaced."""

    paths: dict[str, list[str]]
    """By table."""

    @classmethod
    def of(cls, lake: Lake) -> "Snapshot":
        """Takes each pair's run from its current predictions, and a comparison only if that is of the same run."""
        paths: dict[str, list[str]] = {name: [] for name in result_tables() if name != "sweeps"}
        run_of_pair = {}
        for main in [*(formats.predictions.name for formats in all_formats()), *COMPARISON_NAMES]:
            for path in lake.files(f"tables/{main}"):
                footer = read_footer(lake, path) if path.endswith(".parquet") else None
                if not footer:
                    continue
                pair = storage.parent(path).removeprefix(f"tables/{main}/")
                if main not in COMPARISON_NAMES:
                    run_of_pair[pair] = footer.run
                elif footer.follows != run_of_pair.get(pair):
                    continue
                for table in (main, *footer.tables):
                    paths[table].append(f"history/{table}/{pair}/{footer.run}.parquet")
        return cls(paths)
