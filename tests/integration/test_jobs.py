"""Job files, flags and wrong calls."""

import subprocess
import sys

import pytest

from lakeloc.cli.main import app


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
        ("train reference --model m --workers 2 --engine local", "Use --engine ray"),
        ("train reference --model m --engine spark", "'auto', 'local' or 'ray'"),
        ("annotate atlas --model pancreas --engine local --address http://127.0.0.1:1", "not on a cluster"),
        ("annotate --model pancreas", "dataset is missing"),
        ("annotate atlas --model pancreas --layer raw", "atlas names a dataset"),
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
    check = "import sys, lakeloc.cli.main; assert not {'torch', 'ray', 'numpy', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    groups = [app, *(group.typer_instance for group in app.registered_groups)]
    assert all(
        "Example: lakeloc " in command.callback.__doc__ for group in groups for command in group.registered_commands
    )
    assert subprocess.check_output(["lakeloc", "--version"], text=True).startswith("lakeloc 0.")
    assert "--install-completion" in subprocess.check_output(["lakeloc", "--help"], text=True)
