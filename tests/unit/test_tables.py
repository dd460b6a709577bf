"""Sheets and matrices in text: where their fields and headers are, and which values may be rewritten."""

import pytest

from lakeloc.cells.formats.opening import open_expression
from lakeloc.errors import InputError
from lakeloc.tabular.sheets import read_map, read_sheet


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return str(tmp_path / "table.csv")

    return save


def read_matrix(path):
    with open_expression(path, "cells") as expression:
        return expression.slots[0].open().rows(0, expression.n_cells).T.toarray().tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('path,x\na,"1,2"\nb,"3,4"\n', ["1,2", "3,4"]),
        ("path\tx\na\t1,3\nb\t2\n", ["1,3", "2"]),
        ("path;x\na;1,2\nb;3,4\n", ["1,2", "3,4"]),
        ("path\tx\na\t12,345\nb\t980\n", ["12,345", "980"]),
    ],
)
def test_a_comma_that_may_mean_something_else_stays_and_is_named(saved, capsys, text, expected):
    assert read_sheet(saved(text)).rows["x"].tolist() == expected
    assert f"line 2: the comma in {expected[0]} " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path;x\na;1,5\nb;2,5\n", ["1.5", "2.5"]),
        ("path\tx\na\t21,5\nb\t24,25\n", ["21.5", "24.25"]),
        ('path,x\na,"0,5"\nb,"1,250"\n', ["0.5", "1.250"]),
    ],
)
def test_a_comma_that_marks_decimals_becomes_a_point(saved, capsys, text, expected):
    assert read_sheet(saved(text)).rows["x"].tolist() == expected
    assert not capsys.readouterr().err


def test_a_point_that_may_mark_thousands_is_named(saved, capsys):
    read_sheet(saved("path;cells\na;980\nb;1.250\n"))
    assert "line 3: the point in 1.250" in capsys.readouterr().err


def test_the_text_na_is_a_key_but_no_value(saved):
    sheet = read_sheet(saved("path,sample,age\na,NA,NA\nb,EU,61\n"))
    assert sheet.required_column("sample").tolist() == ["NA", "EU"]
    assert sheet.rows["age"].isna().tolist() == [True, False]
    with pytest.raises(InputError, match="line 2: sample is empty"):
        read_sheet(saved("path,sample\na,#N/A\n")).required_column("sample")


def test_sheets_that_the_sniffers_of_libraries_split_wrongly(saved):
    labels = "CD4-positive, alpha-beta T cell\tT4\nCD8-positive, alpha-beta T cell\tT8\n"
    assert list(read_map(saved(labels)).values()) == ["T4", "T8"]
    manifest = "Run 3, by Anna\n\npath\tlocations\na.jpg\tGolgi apparatus; Vesicles\nb.jpg\tCytosol;Nucleus\n"
    assert read_sheet(saved(manifest), expect="path").required_column("path").tolist() == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("gene\ta\tb\nINS\t0\t7\nGCG\t12,345\t1,250\n", "12,345"),
        ('gene,a,b\nINS,0,7\nGCG,"12,345",3\n', "12,345"),
        ('gene,a,b,biotype\nINS,0,7,x\nGCG,"12,345",3,x\n', "12,345"),
        ("gene;a;b\nINS;0;7\nGCG;12.345;3\n", "12.345"),
        ("gene\ta\tb\nINS\t0\t7\nGCG\t1,234,567\t3\n", "'1,234,567'"),
    ],
)
def test_a_matrix_whose_numbers_may_have_thousands_is_refused(saved, text, value):
    with pytest.raises(InputError, match=f"line 3 holds {value}"):
        read_matrix(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\nINS\t1,125\t2,250\nGCG\t0,5\t3,375\n",
        "a;b\nINS;1,125;2,250\nGCG;0,5;3,375\n",
        "gene;a;b\nINS;1.125;2.250\nGCG;0.5;3.375\n",
        'gene,a,b,biotype\nINS,"1,125","2,250",x\nGCG,"0,5","3,375",x\n',
        'Counts\n\n"a" "b"\n"INS" 1.125 2.25\n"GCG" 0.5 3.375\n',
        ",,a,b\nINS,insulin,1.125,2.25\nGCG,glucagon,0.5,3.375\n",
        "```csv\ngene,a,b\nINS,1.125,2.25\nGCG,0.5,3.375\n```\n",
    ],
)
def test_one_matrix_in_many_layouts(saved, text):
    assert read_matrix(saved(text)) == [[1.125, 2.25], [0.5, 3.375]]


def test_a_matrix_with_its_names_last_is_refused(saved):
    with pytest.raises(InputError, match="first column holds values"):
        read_matrix(saved("a,b,gene\n0,1,INS\n0,2,GCG\n3,0,SST\n"))


def test_a_wide_matrix_with_a_space_in_a_name(saved):
    n_cells = 70_000
    header = "\t".join(["gene name", *(f"c{number}" for number in range(n_cells))])
    row = "\t1" * n_cells
    assert read_matrix(saved(f"{header}\nINS{row}\nGCG{row}\n")) == [[1] * n_cells] * 2
