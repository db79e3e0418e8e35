import re

import numpy as np
import pandas as pd
import pytest
from latex_materials import SPECIAL_NAMES, compile_latex, requires_latex
from report_materials import concat_results, make_run_results

from stereosplat import tables
from stereosplat.report.manuscript.document import Document
from stereosplat.tables.latex import escape_latex, make_latex_identifier
from stereosplat.tables.table import Table


def make_numbered_table(row_count, column_count):
    cells = [[f"{row}.{column:03}" for column in range(column_count)] for row in range(row_count)]
    columns = pd.MultiIndex.from_tuples((f"group {column // 3}", f"c{column}") for column in range(column_count))
    return Table.from_text(pd.DataFrame(cells, [f"row{row}" for row in range(row_count)], columns), "All.", True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b 5% c&d", r"a\_b 5\% c\&d"),
        ("-0.5 [-1, 2] sfm-2", "$-$0.5 [$-$1, 2] sfm-2"),
        ("a--b", "a-{}-b"),
        ("[1]", "{}[1]"),
        ("two\n\nlines", "two lines"),
        ("Zoe\u0308 λ", r"Zo\"{e} $\lambda$"),
    ],
)
def test_text_is_escaped(text, expected):
    assert escape_latex(text) == expected


def test_different_names_have_different_identifiers():
    identifiers = [make_latex_identifier(name) for name in ["a-b", "a%b", "a&b", "東", "京"]]
    assert len(set(identifiers)) == 5
    assert all(re.fullmatch(r"[\w+-]+", identifier, re.ASCII) for identifier in identifiers)


def test_a_metric_table_has_no_empty_column_and_no_command_in_its_caption():
    results = concat_results(make_run_results(), make_run_results(start="union", psnr=21, scores={"ssim": 0.9}))
    table = tables.main_table(results.assign(not_computed="isqoe not computed: run `make isqoe`"))
    lines = table.to_latex().splitlines()
    typeset = "\n".join(line for line in lines if not line.startswith("%"))
    assert r"\begin{tabular}{llrrr}" in typeset  # PSNR of both methods, and SSIM of one
    assert not re.search("iSQoE|isqoe|make|not computed", typeset)
    assert "make isqoe" in lines[0]
    assert "make isqoe" in table.to_html()


def test_a_single_missing_value_is_a_dash_that_the_caption_explains():
    latex = Table.from_text(pd.DataFrame({"name": ["a", "b"], "p": ["0.1", "not computed"]}), "P.").to_latex()
    assert r"b & -- \\" in latex
    assert r"\caption{P. A dash marks a value that was not computed.}" in latex


def test_a_table_spans_two_columns_only_if_it_is_wide():
    assert r"\begin{table}" in make_numbered_table(3, 3).to_latex()
    assert r"\begin{table*}" in make_numbered_table(3, 12).to_latex()


def test_a_split_table_has_each_cell_once_beside_its_row_heading():
    table = make_numbered_table(100, 45)
    latex = table.to_latex("tab:all")
    rows = [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if line.startswith("row")]
    assert sorted(cell for row in rows for cell in row[1:]) == sorted(table.text.to_numpy().ravel())
    assert all(cell.startswith(row[0].removeprefix("row") + ".") for row in rows for cell in row[1:])
    assert latex.count(r"\label{tab:all}") == 1
    assert latex.count(r"\ref{tab:all}") == latex.count(r"\toprule") - 1 > 3


@pytest.mark.slow
@requires_latex
def test_tables_of_any_names_and_size_fit_a_two_column_document(tmp_path):
    results = concat_results(
        *(make_run_results(scene).assign(start=start) for scene in SPECIAL_NAMES for start in SPECIAL_NAMES[:3])
    )
    characters = ["".join(map(chr, range(start, start + 16))) for start in [*range(0, 0x180, 16), 0x3B0, 0x3C0, 0x2010]]
    named_tables = {
        "a_b%c&d": tables.main_table(results),
        "long": make_numbered_table(600, 3),
        "wide": make_numbered_table(4, 45),
        "prose": Table.from_text(pd.DataFrame({"claim": ["word " * 60] * 12, "value": np.arange(12)})),
        "characters": Table.from_text(pd.DataFrame({"text": characters}), " ".join(SPECIAL_NAMES)),
        "empty": Table.from_text(pd.DataFrame(), "Nothing."),
    }
    for directory in ("sources", "out"):
        (tmp_path / directory).mkdir()
    for name, table in named_tables.items():
        table.save(tmp_path / "sources", name)
    document = Document(tmp_path / "out")
    document.add_files((tmp_path / "sources").iterdir())
    document.write()
    text = compile_latex(tmp_path / "out")
    for expected in ("50%", "R&D", "input{absent}", "[U+6771]", "row599 599.000", "3.044"):
        assert expected in text
