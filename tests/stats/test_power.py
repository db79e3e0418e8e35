from dataclasses import replace

import pytest
from scipy import stats

from stereosplat.stats import power
from stereosplat.stats.calibration import compute_power
from stereosplat.stats.power_approximation import build_power_function
from stereosplat.stats.simulate import Design, Truth


@pytest.fixture
def without_simulation(monkeypatch):
    monkeypatch.setattr(power, "_SIMULATION_BUDGET_MS", 0)


def test_the_approximation_is_the_power_of_students_test_if_only_scenes_vary():
    actual = build_power_function(Design(views=1000, truths={"c": Truth(0.8, 1, 0)}))(1000, 10)["c"]
    assert actual == pytest.approx(stats.nct.sf(stats.t.ppf(0.975, 9), 9, 0.8 * 10**0.5), abs=0.01)


@pytest.mark.usefixtures("without_simulation")
@pytest.mark.parametrize(
    ("truth", "varied"), [(Truth(0.6, 0.1, 1), "participants"), (Truth(0.6, 1, 0.1), "scenes")], ids=str
)
def test_the_plan_adds_what_is_lacking_and_no_more(truth, varied):
    design = Design(10, 8, truths={"c": truth})
    size = dict(zip(power.SIZE_COLUMNS, power.plan_study(design).size))
    assert [name for name, count in size.items() if count != getattr(design, name)] == [varied]
    approximate_power = build_power_function(design)
    smaller = size | {varied: size[varied] - 2}
    assert approximate_power(*smaller.values())["c"] - 0.01 < 0.8 <= approximate_power(*size.values())["c"] + 0.005


@pytest.mark.usefixtures("without_simulation")
def test_null_and_unreachable_tests_do_not_set_the_size():
    design = Design(truths={"all": Truth({"a": 1, "b": 1, "c": 0.001}, 0.5, 0.5)}, options=tuple("abcd"))
    plan = power.plan_study(design)
    assert "a over b" not in plan.tests["test"].tolist()
    assert plan.tests.loc[plan.tests["both_scenes"].isna() & (plan.tests["power"] < 0.8), "test"].item() == "c over d"
    assert plan.size == (plan.tests["participants"].max(), design.scenes)
    assert power.plan_study(design, tests=["c over d"]).size is None


@pytest.mark.slow
def test_simulation_corrects_an_optimistic_approximation(monkeypatch):
    design = Design(10, 8, 2, truths={"c": Truth(3, 1.8, 0.9)})
    optimistic_function = build_power_function(replace(design, truths={"c": Truth(3, 1.5, 0.9)}))
    monkeypatch.setattr(power, "build_power_function", lambda _: optimistic_function)
    plan = power.plan_study(design, studies=600)
    assert optimistic_function(*plan.size)["c"] > 0.92
    sized_design = replace(design, participants=plan.size[0], scenes=plan.size[1])
    assert 0.77 <= compute_power(sized_design, 600, seed=99)["share"].item() < 0.88
