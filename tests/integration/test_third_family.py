"""A new kind of data needs one module, and one line in `families.py`."""

import json

import lakeloc
from lakeloc import families
from lakeloc.lake.records import registry
from tests.toy_family import Points


def test_a_toy_family_goes_from_a_file_to_tables_a_report_and_python(cli, tmp_path, monkeypatch):
    for module in (families, registry):
        monkeypatch.setattr(module, "REGISTERED", dict(module.REGISTERED))
    families.register(Points())
    points = [[x, x % 3, "left" if x < 0 else "right"] for x in range(-20, 21) if x]
    (path := tmp_path / "plane.points").write_text(json.dumps(points))
    cli("train", path, "--model", "line", "--set", "settings.steps=30", "--to", tmp_path / "report.html")
    assert "A line through the plane" in (tmp_path / "report.html").read_text()
    out = cli("annotate", path, "--model", "line", "--to", tmp_path / "sides.csv").out
    assert out.splitlines()[-1].split() == ["right", "20", "50.0"]
    assert [row["side"] for row in cli.sql("FROM point_predictions ORDER BY row")] == [side for *_, side in points]
    assert (tmp_path / "sides.csv").read_text().count("left") == 20 and "40 points" in cli("ls").out
    assert lakeloc.load_model("line", lake=cli.root).labels == ["left", "right"]

    monkeypatch.undo()
    assert "Upgrade lakeloc" in cli.refuses("show", "line")
