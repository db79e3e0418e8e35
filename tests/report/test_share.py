import re
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_markdown_cell
from report_materials import make_cell, write_notebook, write_profile
from study_materials import build_study, enrol_participant, record_session, write_manifest

from stereosplat import cli
from stereosplat.errors import InputError
from stereosplat.grid.profile import Profile
from stereosplat.report.build import build_reports
from stereosplat.report.pages import make_simulation_metadata
from stereosplat.report.share import write_archive

pytestmark = pytest.mark.slow

SIMULATION_NOTICE = "These 9 trials are simulated."  # a cell that mentions "responses" would be withheld
NOTEBOOK_PRELUDE = """
from pathlib import Path
import PIL.Image
from IPython.display import HTML, Image, display

def show_figure(name):
    PIL.Image.new("L", (8, 8), sum(name.encode()) % 256).save(f"{figures}/{name}.png")
    Path(figures, f"{name}.pdf").write_text("a figure")
    display(Image(f"{figures}/{name}.png", alt=name))

def show_table(name, heading, value):
    Path(figures, f"{name}.csv").write_text(f"{heading}\\n{value}\\n")
    display(HTML(f"<table><tr><th>{heading}</th></tr><tr><td>{value}</td></tr></table>"))

HIDDEN = "terces"[::-1]
"""


def read_archive(root):
    with ZipFile(write_archive(Profile.load(root, "tiny"))) as archive:
        return {name.partition("/")[2]: archive.read(name).decode(errors="replace") for name in archive.namelist()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two built reports, about a participant called Zoë Q. Each value that must not be shared prints as "secret"."""
    root = tmp_path_factory.mktemp("share") / "my study"
    write_profile(root)
    (root / "data/responses").mkdir(parents=True)
    responses = "participant,scene,view,option_a,option_b,chosen\nZoë Q,garden,a,sfm,union,union\n"
    (root / "data/responses/answers.csv").write_text(responses)
    write_notebook(
        root,
        "01_people",
        NOTEBOOK_PRELUDE,
        "show_table('design', 'views', 4)",
        "name = Path(responses, 'answers.csv').read_text().splitlines()[1].split(',')[0]",
        "show_figure('slowest_people')",
        "show_table('ages', 'years', HIDDEN)",
        make_cell("print('The oldest is', HIDDEN)", "finding"),
        make_cell("show_figure('by_scene'); show_table('glmm', 'logit', 1.5618)", "aggregate"),
        make_cell("show_table('overwritten', 'logit', 0)", "aggregate"),
        "show_table('overwritten', 'logit', HIDDEN)",
        make_cell("print('The mean is', 3 * 25)", "aggregate", "finding"),
        # These are tagged aggregate by mistake.
        make_cell("show_figure('by_' + 'participant')", "aggregate"),
        make_cell("show_table('who', 'age', HIDDEN)", "aggregate"),
        make_cell("show_table('slowest', 'person', name.lower())", "aggregate"),
        make_cell("print(name, 'chose union.'); excluded = ['Zoë Q']", "aggregate"),
    )
    write_notebook(
        root,
        "02_notes",
        NOTEBOOK_PRELUDE,
        make_cell("show_figure('faces'); show_table('remarks', 'remark', 'secret')", "private"),
        new_markdown_cell("A secret remark.", metadata={"tags": ["private"]}),
        "show_table('scores', 'psnr', 21)",
        "print(f'Read {Path.cwd().parent}/data/x.csv and /mnt/lab-7/scans/garden, at 1/8 and 3 dB/view.')",
        f"display({{'text/plain': ''}}, raw=True, metadata={make_simulation_metadata(SIMULATION_NOTICE)})",
        make_cell("print('A public finding.')", "finding"),
        "print('An afterthought.')",
    )
    build_reports(root, "tiny")
    (root / "figures/tiny/reports/09_removed.html").write_text("secret")
    (root / "figures/tiny/02_notes/mine.csv").write_text("secret")
    return root


@pytest.fixture(scope="module")
def files(root):
    return read_archive(root)


def test_the_archive_holds_only_aggregate_outputs_and_no_participant_or_path(root, files):
    expected_files = [f"files/01_people/{name}" for name in ("by_scene.pdf", "by_scene.png", "design.csv", "glmm.csv")]
    assert sorted(files) == [
        "01_people.html",
        "02_notes.html",
        *expected_files,
        "files/02_notes/scores.csv",
        "index.html",
    ]
    text = "".join(files.values())
    for secret in ("zoë", "secret", "my study", "lab-7", "by_participant", "faces", 'alt="slowest_people"'):
        assert secret not in text.casefold()
    assert "Read x.csv and garden, at 1/8 and 3 dB/view." in text
    assert "<td>1.5618</td>" in files["01_people.html"]
    assert "The mean is 75" in files["index.html"]
    assert 'alt="by_scene"' in files["index.html"]
    assert "The oldest is secret" in (root / "figures/tiny/reports/index.html").read_text()


def test_the_index_has_each_finding_and_every_page_has_its_provenance(root, files):
    local_pages = {path.name: path.read_text() for path in root.glob("figures/tiny/reports/*.html")}
    for pages in (local_pages, files):
        for part in ("Why <code>x</code>?", SIMULATION_NOTICE, "A public finding."):
            assert part in pages["index.html"]
        assert "afterthought" not in pages["index.html"]
        for name in ("index.html", "02_notes.html"):
            footer = pages[name].partition("<footer>")[2]
            assert all(part in footer for part in ("<dd>tiny</dd>", "Commit", f"numpy {np.__version__}", "Hardware"))


def test_a_withdrawn_participant_is_never_shared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_profile(tmp_path)
    count_rows = "print('Rows:', len(open(f'{responses}/mine.csv').readlines()) - 1)"
    write_notebook(tmp_path, "01_one", make_cell(count_rows, "aggregate"))
    study = build_study(write_manifest(tmp_path / "sources"), tmp_path / "data/studies/mine")
    participants = [enrol_participant(study), enrol_participant(study)]
    for participant in participants:
        record_session(study, participant)
    assert cli.main(["study", "export", str(study)]) == 0
    rows = pd.read_csv("data/responses/mine.csv")
    build_reports(tmp_path, "tiny")
    assert "Rows: 8" in read_archive(tmp_path)["index.html"]

    assert cli.main(["study", "withdraw", str(study), participants[0].name]) == 0
    with pytest.raises(InputError, match="changed since they were built"):
        read_archive(tmp_path)
    build_reports(tmp_path, "tiny")
    assert not list(tmp_path.glob("figures/tiny/*.zip"))
    assert "Rows: 4" in read_archive(tmp_path)["index.html"]

    rows.to_csv("data/responses/mine.csv", index=False)  # as if restored from a backup
    build_reports(tmp_path, "tiny")
    with pytest.raises(InputError, match=rf"mine\.csv holds responses of {participants[0].name}, who has withdrawn"):
        read_archive(tmp_path)


def test_only_a_current_build_is_shared(tmp_path):
    write_profile(tmp_path)
    for stem in ("01_kept", "02_removed"):
        write_notebook(tmp_path, stem)
    with pytest.raises(InputError, match="make all"):
        read_archive(tmp_path)
    build_reports(tmp_path, "tiny")

    (tmp_path / "notebooks/02_removed.ipynb").unlink()
    with pytest.raises(InputError, match="make all"):
        read_archive(tmp_path)
    build_reports(tmp_path, "tiny")
    files = read_archive(tmp_path)
    assert sorted(files) == ["01_kept.html", "index.html"]
    assert "02_removed" not in "".join(files.values())
    assert not (tmp_path / "figures/tiny/02_removed").exists()

    write_notebook(tmp_path, "01_kept", "from stereosplat.errors import InputError; raise InputError('failed')")
    with pytest.raises(InputError, match="failed"):
        build_reports(tmp_path, "tiny")
    with pytest.raises(InputError, match="unfinished"):
        read_archive(tmp_path)


def test_a_users_file_with_the_archives_name_is_kept(tmp_path):
    write_profile(tmp_path)
    write_notebook(tmp_path, "01_one")
    path = tmp_path / "figures/tiny/stereosplat-tiny.zip"
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    build_reports(tmp_path, "tiny")
    with pytest.raises(InputError, match=r"already holds stereosplat-tiny\.zip"):
        read_archive(tmp_path)
    assert path.read_text() == "mine"


def test_the_manuscript_and_the_archive_have_the_recorded_methods_and_no_private_table(tmp_path):
    write_profile(tmp_path)
    write_notebook(
        tmp_path,
        "01_one",
        NOTEBOOK_PRELUDE + "from stereosplat.report.answers import Fact, record_answer, record_methods",
        "record_answer('It works.', facts=[Fact('method', 'a over b', 1.25, '{:+.2f}')])",
        r"record_methods({'R&D': r'We used SSIM~\cite{wang2004ssim}.'})",
        "show_figure('chart'); Path(figures, 'chart.one-column.pdf').write_text('a figure')",
        "Path(figures, 'means 5%.tex').write_text('a table')",
        make_cell("Path(figures, 'people.tex').write_text(HIDDEN); record_methods({'People': HIDDEN})", "private"),
    )
    manuscript_directory = build_reports(tmp_path, "tiny").parents[1] / "manuscript"
    sources = {path.name: path.read_text() for path in manuscript_directory.glob("[!.]*")}
    [table_stem] = re.findall(r"\\input\{(01_one-means[\w-]+)\}", sources["main.tex"])
    assert sources[f"{table_stem}.tex"] == "a table"
    assert "{01_one-chart.one-column.pdf}" in sources["main.tex"]
    assert sources["methods.tex"].startswith(r"\paragraph{R\&D}")
    assert sources["references.bib"].count("@") == 1

    files = read_archive(tmp_path)
    assert all(files[f"files/{name}"] == sources[name] for name in ("methods.tex", "references.bib"))
    assert "files/01_one/chart.one-column.pdf" in files
    assert "<strong>+1.25</strong>" in files["index.html"]
    assert "secret" not in "".join([*sources.values(), *files.values()])
