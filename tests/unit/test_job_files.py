"""Reading job files."""

import pytest

from lakeloc.pipelines.jobfile import read_job, shipped_names
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.spec import with_value


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_jobs_are_valid(name):
    required = {"tissue": "lung"} if name == "train-census" else {}
    assert name.startswith(parse_spec(read_job(name) | required, name).kind)


def test_a_job_file_as_windows_saves_it_keeps_text_as_text(tmp_path):
    text = (
        "\ufeffkind: train\r\ndataset: a\r\nmodel: b\r\nsplit-by: NO\r\nper: 007\r\ntest_fraction: 1e-1\r\nwhere:\r\n"
    )
    (tmp_path / "job.yml").write_text(text, newline="")
    spec = parse_spec(read_job(str(tmp_path / "job.yml")), "job")
    assert (spec.split_by, spec.per, spec.test_fraction, spec.where) == ("NO", "007", 0.1, [])


def test_a_shipped_jobs_sources_can_give_way_to_a_sample_sheet():
    job = with_value(with_value(read_job("train-hcl"), "ingest.sources", []), "ingest.samples", "samples.csv")
    assert parse_spec(job, "job").ingest.keys() == {"samples", "if_missing", "downloads"}


def test_a_job_file_as_it_is_copied_from_a_web_page(tmp_path):
    (tmp_path / "job.yaml").write_text("```yaml\nkind:\u00a0train\nsettings:\n\tsteps: 5\n```\n", "utf-8")
    assert read_job(str(tmp_path / "job.yaml")) == {"kind": "train", "settings": {"steps": "5"}}
