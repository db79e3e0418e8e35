"""stereosplat run"""

import argparse
from pathlib import Path
from typing import Any

from stereosplat.errors import InputError
from stereosplat.initialization.registry import get_method
from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.pipeline.settings import (
    DEFAULT_INITIALIZATION,
    DEVICES,
    HYPERPARAMETER_NAMES,
    INITIALIZATIONS,
    PATH_SETTINGS,
    RECIPES,
    SETTING_NAMES,
    Settings,
    describe_setting,
)

# The settings that have a flag, with their arguments to argparse. Their help and defaults come from Settings.
_SETTING_FLAGS: dict[str, dict[str, Any]] = {
    "split": {"metavar": "RULE"},
    "stride": {"metavar": "K", "type": int},
    "downscale": {"metavar": "F", "type": float},
    "steps": {"metavar": "N", "type": int},
    "seed": {"metavar": "S", "type": int},
    "metres_per_unit": {"metavar": "X", "type": float},
    "device": {"choices": DEVICES},
    "vggt": {"metavar": "PATH", "type": Path},
    "depth": {"metavar": "DIR", "type": Path},
    "recipe": {"choices": RECIPES},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "capture",
        metavar="CAPTURE",
        help="images, a video, a COLMAP project, a transforms.json, a prepared scene, demo:study or demo:terrace",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--init",
        metavar="NAME|FILE.ply|MODULE:FUNCTION",
        default=DEFAULT_INITIALIZATION,
        help=f"the initialization: {', '.join(INITIALIZATIONS)}, or your own (default: %(default)s)",
    )
    parser.add_argument(
        "--name", metavar="METHOD", help="the method's name (default: the initialization, with -vr for that recipe)"
    )
    parser.add_argument("--scene-name", metavar="SCENE", help="the scene's name (default: that of CAPTURE)")
    for name, options in _SETTING_FLAGS.items():
        parser.add_argument(_get_flag(name), help=describe_setting(name), **options)
    parser.add_argument(
        "--store", metavar="DIR", type=Path, help="the cache of results, which runs can share (default: in --out)"
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--report-only", action="store_true", help="print the capture report, and stop before training")
    modes.add_argument(
        "--prepare-only", action="store_true", help="write a prepared scene, to train on another machine"
    )
    parser.add_argument(
        "--format",
        choices=("scene", "colmap"),
        help="what --prepare-only writes: a prepared scene, or COLMAP data sets for other trainers (default: scene)",
    )
    hyperparameters = parser.add_argument_group("hyperparameters", "The default of each is the recipe's own value.")
    for name in HYPERPARAMETER_NAMES:
        hyperparameters.add_argument(_get_flag(name), metavar="X", type=_parse_number, help=describe_setting(name))
    parser.set_defaults(command=_run_command)


def _run_command(arguments: argparse.Namespace) -> None:
    settings = Settings(**{name: value for name in SETTING_NAMES if (value := vars(arguments).get(name)) is not None})
    _check_flags_apply(arguments, settings)

    from stereosplat.pipeline.export import export_colmap, prepare_capture, report_capture, run_capture
    from stereosplat.pipeline.summary import summarize_scores
    from stereosplat.store import Store

    store = Store(arguments.store or arguments.out / "store")
    if arguments.report_only:
        report_capture(arguments.capture, arguments.out, arguments.init, settings, store)
        return
    shared_store = store if arguments.store else None
    if arguments.format == "colmap":
        export_colmap(arguments.capture, arguments.out, settings, shared_store)
    elif arguments.prepare_only:
        prepare_capture(arguments.capture, arguments.out, settings, shared_store, arguments.scene_name)
    else:
        run = run_capture(
            arguments.capture, arguments.out, arguments.init, settings, store, arguments.name, arguments.scene_name
        )
        print(summarize_scores(run.scores, METRIC_SPECS))
        if run.is_user_supplied and run.scene.test:
            print(f"{run.init} is user-supplied: stereosplat cannot check that it was made without the test views.")
    print(f"Wrote {arguments.out}")


def _check_flags_apply(arguments: argparse.Namespace, settings: Settings) -> None:
    """Raise InputError for a flag that would be ignored."""
    get_method(arguments.init)
    if arguments.format and not arguments.prepare_only:
        raise InputError(f"--format {arguments.format} applies only with --prepare-only. Add that flag.")
    for source, path in settings.paths.items():
        if source in PATH_SETTINGS and source not in settings.get_sources(arguments.init):
            options = " or ".join(f"--init {init}" for init in INITIALIZATIONS if source in settings.get_sources(init))
            raise InputError(f"--init {arguments.init} would not use --{source} {path}. Use {options}.")
    for name in HYPERPARAMETER_NAMES:
        if getattr(settings, name) is not None and name not in settings.hyperparameters:
            raise InputError(f"--recipe {settings.recipe} would not use {_get_flag(name)}. Use the other recipe.")


def _get_flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _parse_number(text: str) -> int | float:
    """Return an int if `text` is one, so that Settings can refuse a fraction where it expects an integer."""
    try:
        return int(text) if text.replace("_", "").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, not {text!r}") from None
