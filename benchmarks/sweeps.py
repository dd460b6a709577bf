"""Running a shipped sweep job with changes, and its scores as the rows of a table."""

from collections import defaultdict

import lakeloc
from lakeloc.pipelines.jobfile import read_job
from lakeloc.spec import with_value


def sweep(lake, job, changes, columns):
    """One row for each combination. A column is a metric and a branch."""
    content = read_job(job)
    for key, value in changes.items():
        content = with_value(content, key, value)
    lakeloc.run(content, lake=lake)
    rows = defaultdict(dict)
    for row in lakeloc.read_table("sweeps", lake=lake, model=job).itertuples():
        varied = dict(row.settings)
        level, branch = varied.pop("level"), varied.pop("branch", None)
        if level != "protein" and (row.metric, branch) in columns:
            title = ", ".join(f"{key} = {value}" for key, value in varied.items() if value != "held-out rows")
            rows[job, title, row.n][row.metric, branch] = f"{row.mean:.3f}" + (f" ± {row.sd:.3f}" if row.n > 1 else "")
    return [[*key, *map(values.get, columns)] for key, values in rows.items()]
