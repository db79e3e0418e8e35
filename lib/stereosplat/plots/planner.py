"""A widget for power analysis. No saved result depends on it."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import ipywidgets as widgets

from stereosplat.stats.calibration import compute_power
from stereosplat.stats.simulate import Design, Truth

_CONTROL_STYLE = {"style": {"description_width": "9em"}, "layout": {"width": "27em"}}
_create_int_slider = functools.partial(widgets.IntSlider, **_CONTROL_STYLE)
_create_float_slider = functools.partial(widgets.FloatSlider, **_CONTROL_STYLE)


def planner(design: Design) -> widgets.VBox:
    """Return controls initialized from `design`, and a button that simulates the power of their values."""
    design_controls = {
        "participants": _create_int_slider(
            design.participants, min=2, max=max(100, design.participants), description="Participants"
        ),
        "scenes": _create_int_slider(design.scenes, min=2, max=max(30, design.scenes), description="Scenes"),
        "views": _create_int_slider(design.views, min=1, max=max(16, design.views), description="Views"),
        "correlation": _create_float_slider(design.correlation, min=0, max=1, step=0.05, description="Correlation"),
        "within": widgets.Checkbox(design.within, description="The same participants in both conditions", indent=False),
    }
    truth_sliders = {
        condition: [
            _create_float_slider(
                design.get_scores(condition)[[0, -1]] @ [1, -1],
                min=-4,
                max=4,
                step=0.01,
                description=f"{condition} logit",
            ),
            _create_float_slider(truth.sd_scene, min=0, max=4, step=0.01, description="Scene SD"),
            _create_float_slider(truth.sd_participant, min=0, max=4, step=0.01, description="Participant SD"),
        ]
        for condition, truth in design.truths.items()
    }
    study_count = widgets.Dropdown(options=[100, 300, 1000], description="Studies", **_CONTROL_STYLE)
    button = widgets.Button(description="Simulate", button_style="primary")
    result = widgets.VBox()

    def simulate_power(_button: Any) -> None:
        button.disabled = True
        result.children = [widgets.Label("Simulating…")]
        try:
            truths = {name: Truth(*(slider.value for slider in sliders)) for name, sliders in truth_sliders.items()}
            values = {name: control.value for name, control in design_controls.items()}
            power = compute_power(replace(design, **values, truths=truths), study_count.value)
            lines = [f"In {study_count.value} simulated studies"]
            lines += [
                f"{row.test}: power {row.share:.0%} ({row.low:.0%} to {row.high:.0%})" for row in power.itertuples()
            ]
            result.children = [widgets.Label(line) for line in lines]
        finally:
            button.disabled = False

    def clear_result(_change: Any) -> None:
        result.children = []

    columns = [[*design_controls.values(), study_count], *truth_sliders.values()]
    for control in itertools.chain.from_iterable(columns):
        control.observe(clear_result, "value")
    button.on_click(simulate_power)
    controls = widgets.HBox([widgets.VBox(column) for column in columns], layout={"flex_flow": "row wrap"})
    return widgets.VBox([controls, button, result])
