"""Job files, flags and wrong calls."""

import subprocess
import sys

import pytest

from lakeloc.cli.main import app
from lakeloc.pipelines.jobfile import read_job, shipped_names
from lakeloc.spec import parse_spec


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_jobs_are_valid(name):
    assert name.startswith(parse_spec(read_job(name), name).kind)


def test_a_job_file_as_windows_saves_it_keeps_text_as_text(tmp_path):
    text = (
        "\ufeffkind: train\r\ndataset: a\r\nmodel: b\r\nsplit-by: NO\r\nper: 007\r\ntest_fraction: 1e-1\r\nwhere:\r\n"
    )
    (tmp_path / "job.yml").write_text(text, newline="")
    spec = parse_spec(read_job(str(tmp_path / "job.yml")), "job")
    assert (spec.split_by, spec.per, spec.test_fraction, spec.where) == ("NO", "007", 0.1, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: train\ndataset: a\nmodel: b\ntest_fracton: 0.1", "Did you mean test_fraction?"),
        ("kind: train\ndataset: a\nmodel: b\nmodel: c", "repeats the key model"),
        ("kind: train\ndataset: a\nmodel: b\ntest_fraction: 20", "less than 1"),
        ("kind: train\ndataset: a", "model is missing"),
        ("kind: train\n\tdataset: a", "not valid YAML"),
        ("kind: train\ndataset: a\nmodel: My Model", "Try my-model"),
        ("kind: train\ndataset: epoch\nmodel: b", "Try data-epoch"),
        ("kind: ingest-cells\nname: a\nsources: ['s3://key:secret@bucket/a']", "holds credentials"),
        ("kind: teach", "Use one of"),
        ("", "holds no keys"),
    ],
)
def test_a_wrong_job_file_is_named_with_the_cause(cli, tmp_path, content, cause):
    (tmp_path / "job.yaml").write_text(content)
    message = cli.refuses("submit", tmp_path / "job.yaml")
    assert "job.yaml" in message and cause in message and "secret" not in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ingest cells absent.h5ad --name a", "absent.h5ad: no such file"),
        ("train absent --model m", "no dataset absent"),
        ("train reference --model m --set settings.pach_size=8", "Did you mean patch_size?"),
        ("train reference --model m --set settings.width=63", "multiple of heads"),
        ("train reference --model m --split-by nobody", "no column 'nobody'"),
        ("train reference --model m --workers 999", "needs 999 CPU"),
        ("annotate atlas --model pancreas@v9", "no model pancreas@v9"),
        ("annotate atlas --model pancreas --no-wait", "--address"),
        ("submit nothing", "train-hcl"),
        ("query nonsense", "syntax error"),
    ],
)
def test_wrong_calls_say_what_to_do(pancreas, arguments, cause):
    assert cause in pancreas.refuses(*arguments.split())


def test_a_model_of_the_wrong_kind_is_refused(synthetic, exported):
    assert "is for cells" in synthetic.refuses("annotate", "demo-synthetic", "--model", exported)


def test_help_loads_nothing_heavy_and_every_command_has_an_example():
    check = (
        "import sys, lakeloc.cli.main; assert not {'torch', 'ray', 'numpy', 'pyarrow', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
    groups = [app, *(group.typer_instance for group in app.registered_groups)]
    assert all(
        "Example: lakeloc " in command.callback.__doc__ for group in groups for command in group.registered_commands
    )
    assert subprocess.check_output(["lakeloc", "--version"], text=True).startswith("lakeloc 0.")
    assert "--install-completion" in subprocess.check_output(["lakeloc", "--help"], text=True)
