"""No command gets slower as a lake on S3 ages. `benchmarks.speed.age` does the same at full size."""

from tests.aged_lake import age, count_requests
from tests.support import Cli


def test_ten_times_the_datasets_and_runs_take_no_more_requests(s3_server, s3_cli, islets, exported, tmp_path):
    islets[:20].copy().write_h5ad(cells := tmp_path / "cells.h5ad")
    young_cli, old_cli = Cli(f"{s3_cli.root}/young"), Cli(f"{s3_cli.root}/old")
    young = count_requests(s3_server, young_cli, age(young_cli, cells, exported, 3, 10))
    old = count_requests(s3_server, old_cli, age(old_cli, cells, exported, 30, 100))

    assert {title: count for title, (count, _) in old.items()} == {title: count for title, (count, _) in young.items()}
    assert "Nothing new" in old["a night with nothing new"][1]
    assert old["ls"][1].count("20 cells") == 30
    assert len(old["the query for failed runs"][1].splitlines()) == 1 + 10
