import json
from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_markdown_cell, new_notebook, new_output
from report_materials import make_cell

from stereosplat.errors import InputError
from stereosplat.report import answers
from stereosplat.report.answers import Fact, record_answer
from stereosplat.report.pages import make_simulation_metadata, render_page

PROFILE = SimpleNamespace(name="tiny", synthetic_scene_names=[])


def make_answer_cell(*sentences, tags=(), **options):
    """Return a cell with the output that `record_answer` gives, after a round trip through strict JSON."""
    cell = make_cell("record_answer()", *tags)

    def capture_output(data, raw, metadata):
        metadata = json.loads(json.dumps(metadata, allow_nan=False))
        cell.outputs.append(new_output("display_data", data, metadata=metadata))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(answers, "display", capture_output)
        record_answer(*sentences, **options)
    return cell


def make_printing_cell(text, *tags):
    cell = make_cell("print(text)", *tags)
    cell.outputs.append(new_output("stream", name="stdout", text=text))
    return cell


def render(cells_by_stem, name="index"):
    notebooks = {
        stem: new_notebook(cells=[new_markdown_cell(f"# Title of {stem}\n\nQuestion of {stem}?"), *cells])
        for stem, cells in cells_by_stem.items()
    }
    return BeautifulSoup(render_page(name, notebooks, PROFILE, {}), "html.parser")


def get_text(page, selector):
    return " ".join(" ".join(element.get_text(" ") for element in page.select(selector)).split())


def make_preference(label, value=0.75):
    return Fact("preference", label, value, "{:.0%}", 0.6, 0.9, verdict="holds")


def test_the_summary_prefers_measured_facts_to_published_ones_and_never_has_simulated_ones():
    effect = Fact("condition_effect", "stereo against mono", 2.5, "{:.1f}", 1.2, float("inf"), "odds ratio")
    cells = {
        "12_preferences": [make_answer_cell("Invented.", source="simulated", facts=[make_preference("fake")])],
        "13_intervals": [make_answer_cell("Theirs.", source="published", facts=[make_preference("paper"), effect])],
    }
    page = render(cells)
    assert "Published paper 75% [60%, 90%] holds" in get_text(page, "#summary")
    assert "stereo against mono 2.5 [1.2, inf] odds ratio" in get_text(page, "#summary")
    assert all(text in get_text(page, "#simulated") for text in ("fake", "Invented."))
    assert get_text(page, "main").count("fake") == get_text(page, "main").count("Invented.") == 1

    cells["12_preferences"] = [make_answer_cell("Ours.", facts=[make_preference("real")])]
    summary = get_text(render(cells), "#summary")
    assert "real 75%" in summary
    assert "paper 75%" not in summary
    assert "Published stereo against mono" in summary


def test_the_summary_is_limited_and_says_how_many_facts_it_omits():
    facts = [make_preference(f"condition {index}", float("nan")) for index in range(7)]
    page = render({"12_preferences": [make_answer_cell("Many.", facts=facts)]})
    assert len(page.select("#summary .fact")) == 4
    assert "not computed" in get_text(page, "#summary")
    assert "and 3 more" in get_text(page, "#summary")


def test_answers_are_grouped_and_a_notebook_without_one_is_only_linked():
    page = render(
        {
            "01_overview": [make_printing_cell("Printed last.")],
            "05_scores": [make_answer_cell("<b>Best</b> & 5%.", missing=["No iSQoE."]), make_printing_cell("Later.")],
            "09_seeds": [make_answer_cell("")],
            "11_study": [make_answer_cell("Four trials."), make_answer_cell("A secret.", tags=["private"])],
            "16_replication": [make_answer_cell("It matches.")],
            "17_fusion": [make_answer_cell("Half is kept.", missing=["No iSQoE.", "No VGGT."])],
            "30_mine": [make_printing_cell("My finding.", "finding")],
        }
    )
    assert get_text(page, "h2") == "Reconstruction Study Replication Your notebooks Not computed"
    assert get_text(page, "#reconstruction .output_area") == "<b>Best</b> & 5%. Half is kept."
    assert get_text(page, "#study .output_area") == "Four trials."
    assert get_text(page, "#your-notebooks .output_area") == "My finding."
    assert get_text(page, "#missing li") == "No iSQoE. No VGGT."
    assert get_text(page, "#unanswered a") == "Title of 01_overview Title of 09_seeds"
    assert "Printed last" not in get_text(page, "main")
    assert "Question of 01_overview" not in get_text(page, "main")


def test_notebooks_that_record_no_answers_are_quoted_with_simulations_apart():
    notice_cell = make_cell("analyse()")
    notice_cell.outputs.append(
        new_output("display_data", {"text/plain": ""}, metadata=make_simulation_metadata("Note."))
    )
    page = render(
        {
            "05_scores": [make_printing_cell("First."), make_printing_cell("Last.")],
            "14_scores_against_people": [
                make_printing_cell("In the paper.", "finding"),
                notice_cell,
                make_printing_cell("In the simulation.", "finding"),
            ],
        }
    )
    assert get_text(page, "#reconstruction .output_area") == "Last."
    assert get_text(page, "#study .output_area") == "In the paper."
    assert get_text(page, "#simulated .output_area") == "Simulated Note. Simulated In the simulation."


def test_code_is_folded_without_a_script_and_outputs_are_not():
    page = render({"05_scores": [make_answer_cell("An answer.", source="published")]}, "05_scores")
    [details] = page.select("main details:not([open])")
    assert "record_answer" in details.get_text()
    assert "An answer" not in details.get_text()
    assert get_text(page, ".answer") == "Published: An answer."
    assert not page.select("script")


def test_an_unknown_source_or_topic_is_rejected():
    with pytest.raises(InputError, match="source called 'guessed'"):
        record_answer("Text.", source="guessed")
    with pytest.raises(InputError, match="topic called 'speed'"):
        Fact("speed", "label", 1, "{}")
