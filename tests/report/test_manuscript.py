import json
import re
import shutil

import pandas as pd
import pytest
from latex_materials import SPECIAL_NAMES, compile_latex, requires_latex
from report_materials import REPOSITORY_ROOT, concat_results, make_run_results
from study_materials import OPTIONS, build_study, enrol_participant, record_session, write_manifest

from stereosplat import cli
from stereosplat.errors import InputError
from stereosplat.report.analysis import write_report
from stereosplat.report.manuscript.collect import write_manuscript
from stereosplat.report.manuscript.document import format_methods_files
from stereosplat.report.manuscript.runs import describe_runs
from stereosplat.report.manuscript.study import describe_procedure, describe_study
from stereosplat.report.summaries import build_tables
from stereosplat.stats.analysis import Analysis
from stereosplat.stats.responses import read_responses
from stereosplat.stats.simulate import Design, simulate_responses
from stereosplat.study.bundle import Bundle

RELEASED_RUN = REPOSITORY_ROOT / "tests/fixtures/e23c229/run"


def copy_run(directory, settings=(), **fields):
    """Copy the released run directory, with other fields and settings in its run.json."""
    shutil.copytree(RELEASED_RUN, directory)
    record = json.loads((directory / "run.json").read_text())
    record["settings"] |= dict(settings)
    (directory / "run.json").write_text(json.dumps(record | fields))
    return directory


def list_reference_keys(directory):
    return set(re.findall(r"@\w+\{([^,]+),", (directory / "references.bib").read_text()))


def test_the_methods_state_what_a_released_run_recorded_and_cite_nothing_else(tmp_path):
    copy_run(tmp_path / "runs/garden/sfm")
    assert cli.main(["manuscript", str(tmp_path / "runs"), "--out", str(tmp_path / "out")]) == 0
    methods = (tmp_path / "out/methods.tex").read_text()
    for expected in ("1 scene: garden", "for 20 steps", r"72$\times$48 pixels", "65~mm", "1.3~m"):
        assert expected in methods
    assert not re.search("LPIPS|VGGT|synthetic|assumed|participant|budget", methods)
    assert list_reference_keys(tmp_path / "out") == {"schoenberger2016sfm", "kerbl3Dgaussians", "wang2004ssim"}
    assert "11.36 & 0.140 & 2.03" in (tmp_path / "out/metrics.tex").read_text()


def test_unequal_budgets_and_external_methods_are_stated(tmp_path):
    runs = [
        copy_run(tmp_path / "a", scene="s", reference="demo:study"),
        copy_run(tmp_path / "b", {"steps": 7000, "recipe": "vr", "max_sh_degree": 1}, scene="s", init="fused"),
        copy_run(tmp_path / "c", scene="s", method="mip", init=None, external={"kind": "model", "file_name": "m.ply"}),
    ]
    methods = write_manuscript(runs, tmp_path / "out").with_name("methods.tex").read_text()
    for expected in (
        "20 (sfm) and 7,000 (fused-vr) steps",
        r"For fused-vr we used stereosplat's \emph{vr} recipe",
        r"max\_sh\_degree to default (sfm) and 1 (fused-vr)",
        r"\emph{mip} was trained with another tool",
        "The images of s are synthetic",
    ):
        assert expected in methods


def test_a_holdout_rule_that_the_view_counts_contradict_is_not_stated():
    results = make_run_results(stride=1)
    assert "One image in 8" in describe_runs(results.assign(training_views=56))["Training"]
    assert "One image in 8" not in describe_runs(results.assign(training_views=7))["Training"]


def test_an_unfinished_run_is_not_described():
    results = concat_results(make_run_results(), make_run_results(start="union").assign(size=None))
    assert "VGGT" not in " ".join(describe_runs(results.assign(training_views=7)).values())


def test_every_citation_in_the_source_has_an_entry_and_every_entry_is_cited():
    source = "".join(path.read_text() for path in (REPOSITORY_ROOT / "lib/stereosplat/report/manuscript").glob("*.py"))
    keys = {key for keys in re.findall(r"~\\cite\{+([\w,]+)\}", source) for key in keys.split(",")}
    references = format_methods_files([rf"\cite{{{key}}}" for key in keys])["references.bib"]
    assert set(re.findall(r"@\w+\{([^,]+),", references)) == keys
    assert len(keys) == (REPOSITORY_ROOT / "lib/stereosplat/report/templates/references.bib").read_text().count("@")


def test_invalid_inputs_are_named_and_nothing_is_written(tmp_path):
    first, second = (copy_run(tmp_path / name, scene="s") for name in "ab")
    with pytest.raises(InputError, match="repeat a method's name"):
        write_manuscript([first, second], tmp_path / "out")
    other_views = copy_run(tmp_path / "c", scene="s", method="other")
    [camera] = json.loads((first / "cameras.json").read_text())
    (other_views / "cameras.json").write_text(json.dumps([camera | {"img_name": "07"}]))
    with pytest.raises(InputError, match=r"c/metrics\.csv"):
        write_manuscript([other_views], tmp_path / "out")
    pd.read_csv(first / "metrics.csv").assign(view="07").to_csv(other_views / "metrics.csv")
    with pytest.raises(InputError, match="different held-out views"):
        write_manuscript([first, other_views], tmp_path / "out")
    (second / "metrics.csv").write_text("view,psnr\n00,high\n")
    with pytest.raises(InputError, match=r"b/metrics\.csv"):
        write_manuscript([second], tmp_path / "out")
    with pytest.raises(InputError, match="absent holds no run, study or analysis"):
        write_manuscript([tmp_path / "absent"], tmp_path / "out")
    assert not list(tmp_path.glob("out/*.tex"))


def test_a_users_main_file_is_not_replaced(tmp_path):
    (tmp_path / "main.tex").write_text("mine")
    with pytest.raises(InputError, match=r"already holds main\.tex"):
        write_manuscript([RELEASED_RUN], tmp_path)
    assert (tmp_path / "main.tex").read_text() == "mine"


def test_a_procedure_is_described_only_for_a_study_that_gave_the_responses(tmp_path):
    manifest = write_manifest(tmp_path / "sources")
    design = {"conditions": ["stereo"], "breaks": 1, "break_s": 30}
    served = build_study(manifest, tmp_path / "studies/served", **design)
    other = build_study(manifest, tmp_path / "studies/other", conditions=["mono"])
    with pytest.raises(InputError, match="No participant has finished"):
        write_manuscript([other], tmp_path / "out")
    for study in (served, other):
        record_session(study, enrol_participant(study))
    assert cli.main(["study", "export", str(served), "--out", str(tmp_path / "served.csv")]) == 0

    trials = read_responses([tmp_path / "served.csv"]).assign(chosen=OPTIONS[0])
    paragraphs = describe_study(Analysis(trials), tmp_path / "studies")
    [procedure] = [text for heading, text in paragraphs.items() if heading.startswith("Procedure")]
    for expected in ("2 views of each of 2 scenes", r"40$^\circ$ wide at 1.3 m", "6 of 8", "1 break of 30 s"):
        assert expected in procedure
    assert "monitor" not in procedure
    assert "4 forced choices" in paragraphs["Participants"]
    assert "mixed model" not in " ".join(paragraphs.values())  # a unanimous choice has no fit


def test_the_procedure_states_the_ratings_and_cites_the_ssq(tmp_path):
    ratings = {"trial": ["confidence"], "session": ["ssq"]}
    study = build_study(write_manifest(tmp_path / "sources"), tmp_path / "study", ratings=ratings)
    [text] = describe_procedure(Bundle.from_directory(study), "study").values()
    assert "After each trial, participants rated confidence on a 5-point scale." in text
    assert r"After the session, participants completed the Simulator Sickness Questionnaire~\cite" in text


@pytest.mark.slow
@requires_latex
def test_runs_and_an_analysis_with_special_names_compile_in_two_columns(tmp_path):
    names = SPECIAL_NAMES[:3]
    trials = simulate_responses(Design.from_methods(names))
    trials["scene"] = "a_%&" + trials["scene"]
    analysis = Analysis(trials, estimator="builtin")
    write_report(analysis, [], tmp_path / "analysis")
    for name in build_tables(analysis):
        assert "Simulated" in (tmp_path / f"analysis/latex/{name}.tex").read_text()

    runs = [copy_run(tmp_path / str(index), scene="a_%&", method=name) for index, name in enumerate(SPECIAL_NAMES)]
    directory = write_manuscript([*runs, tmp_path / "analysis"], tmp_path / "out").parent
    text = compile_latex(directory)
    for expected in ("50%", "R&D", "no person gave them", "Kerbl", "Thurstone", "Holm", "Figure 3"):
        assert expected in text
    assert "lme4" not in (directory / "references.bib").read_text()
    assert not list(directory.glob("*by_participant*"))
