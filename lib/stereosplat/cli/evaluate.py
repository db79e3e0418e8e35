"""stereosplat evaluate"""

import argparse
from pathlib import Path

from stereosplat.io.metric_columns import METRIC_SPECS
from stereosplat.pipeline.settings import DEVICES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        metavar="MODEL|RENDER_DIRECTORY",
        type=Path,
        help="a PLY or SPZ file, or a directory of images rendered from the run's eye_cameras.json",
    )
    add("--like", metavar="RUN_DIRECTORY", type=Path, required=True, help="the run whose views and scale to use")
    add("--name", metavar="METHOD", required=True, help="the method's name in tables, the viewer and studies")
    add("--out", metavar="DIR", type=Path, required=True, help="the run directory to write")
    add("--capture", help="the run's capture, if an earlier release wrote the run or its reference geometry has moved")
    add("--device", choices=DEVICES, help="where to compute (default: as the run did, if available)")
    add("--store", metavar="DIR", type=Path, help="the cache of results, which runs can share (default: in --out)")
    add("--no-frame-check", action="store_true", help="do not compare the model with the run's points and images")
    parser.set_defaults(command=_evaluate_command)


def _evaluate_command(arguments: argparse.Namespace) -> None:
    from stereosplat.pipeline.evaluate import evaluate_method
    from stereosplat.pipeline.summary import summarize_scores

    run = evaluate_method(
        arguments.path,
        arguments.like,
        arguments.name,
        arguments.out,
        capture=arguments.capture,
        device=arguments.device,
        store=arguments.store,
        check_frame=not arguments.no_frame_check,
    )
    print(summarize_scores(run.scores, METRIC_SPECS))
    print(f"{run.name} is external: stereosplat cannot check that it was trained without the test views.")
    print(f"Wrote {arguments.out}")
