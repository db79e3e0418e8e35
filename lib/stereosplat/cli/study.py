"""stereosplat study"""

import argparse
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from stereosplat.errors import InputError
from stereosplat.study.design import StudyDesign, read_design

_DESIGN_FLAGS = "conditions", "options", "scenes", "views_per_scene", "rank_by", "seed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="ACTION")

    def add_action(name: str, command: Callable[[argparse.Namespace], None], text: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=text, description=text)
        if name != "build":
            subparser.add_argument("study", metavar="STUDY", type=Path, help="the directory that `study build` wrote")
        subparser.set_defaults(command=command)
        return subparser

    defaults = StudyDesign()
    add = add_action("build", _build_study, "write a bundle of stimuli and a design").add_argument
    add("sources", metavar="SOURCE", type=Path, nargs="+", help="run directories, their parent, or a CSV manifest")
    add("--out", metavar="STUDY", type=Path, required=True, help="a new directory, such as data/studies/NAME")
    add("--design", metavar="FILE", type=Path, help="design settings in YAML, which the flags below override")
    conditions = " ".join(defaults.conditions)
    add("--conditions", metavar="NAME", nargs="+", help=f"of stereo, mono, biocular and free (default: {conditions})")
    add(
        "--options",
        metavar="NAME",
        nargs="+",
        help="methods to compare (default: sfm, union and external, or all)",
    )
    add("--scenes", metavar="NAME", nargs="+", help="(default: the paper's seven, or else all)")
    add("--views", metavar="SCENE/VIEW", nargs="+", help="the views to show of these scenes")
    view_count = defaults.views_per_scene
    add("--views-per-scene", metavar="N", type=int, help=f"for the other scenes, evenly spaced (default: {view_count})")
    add("--rank-by", metavar="METRIC", help="select instead the views whose options differ most in this metric")
    add("--seed", metavar="S", type=int, help=f"of the schedules (default: {defaults.seed})")

    add = add_action("serve", _serve_study, "run the study's server until Ctrl-C").add_argument
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    add("--lan", metavar="ADDRESS", nargs="?", const="0.0.0.0", help="serve HTTPS to the local network")

    add = add_action("export", _export_study, "write the responses as CSV").add_argument
    add(
        "--out",
        metavar="FILE",
        type=Path,
        help="(default: data/responses/STUDY.csv, with any ratings and head paths in subdirectories)",
    )
    formats = ["responses", "pwcmp", "participants", "ratings", "head_paths"]
    add("--format", choices=formats, default="responses", help="(default: %(default)s)")
    add("--pilot", action="store_true", help="export the pilot runs instead of the real participants")

    add = add_action("withdraw", _withdraw_participant, "permanently erase a participant's answers").add_argument
    add("participant", metavar="PARTICIPANT", help="their name on the operator's page")


def _build_study(arguments: argparse.Namespace) -> None:
    from stereosplat.study.build import StudyPlan, read_sources
    from stereosplat.study.schedule import describe_session

    overrides = {name: value for name in _DESIGN_FLAGS if (value := getattr(arguments, name)) is not None}
    for argument in arguments.views or []:
        scene, separator, view = argument.partition("/")
        if not separator:
            raise InputError(f"--views {argument!r} has no slash; expected SCENE/VIEW.")
        overrides.setdefault("views", {}).setdefault(scene, []).append(view)
    design = read_design(arguments.design, overrides) if arguments.design else StudyDesign.from_dict(overrides)
    plan = StudyPlan.from_sources(read_sources(arguments.sources), design)
    if design.shows_models:
        from stereosplat.export.study_encoder import STUDY_ENCODER  # imports torch

        bundle = plan.write_bundle(arguments.out, STUDY_ENCODER)
        print(bundle.build_model_table().to_string(index=False))
    else:
        bundle = plan.write_bundle(arguments.out)
    print(bundle.table().to_string(), describe_session(bundle), f"Wrote {arguments.out}", sep="\n")


def _serve_study(arguments: argparse.Namespace) -> None:
    from stereosplat.study.schedule import describe_monitor_requirement
    from stereosplat.study.server import StudyServer

    with StudyServer(arguments.study, arguments.port, arguments.lan) as server, suppress(KeyboardInterrupt):
        usb_hint = f"For a Quest on USB, run: adb reverse tcp:{server.port} tcp:{server.port}"
        hint = "Each browser warns once that the certificate is self-signed." if arguments.lan else usb_hint
        lines = str(server), describe_monitor_requirement(server.bundle), hint
        print(*filter(None, lines), "Ctrl-C stops the server. No answer is lost.", sep="\n", flush=True)
        server.wait_until_stopped()


def _export_study(arguments: argparse.Namespace) -> None:
    from stereosplat.study.export import describe_export, export_analysed_tables, export_table

    if arguments.out:
        table = export_table(arguments.study, arguments.out, arguments.format, arguments.pilot)
        print(describe_export(arguments.study, arguments.out, table, arguments.pilot))
    elif arguments.pilot or arguments.format != "responses":
        raise InputError("--out FILE is required with --pilot or another --format than responses.")
    else:
        print(export_analysed_tables(arguments.study))


def _withdraw_participant(arguments: argparse.Namespace) -> None:
    from stereosplat.study.database import StudyDatabase
    from stereosplat.study.withdrawal import withdraw_participant

    with closing(StudyDatabase(arguments.study)) as database:
        result = withdraw_participant(database, arguments.participant)
    if result.failures:
        raise InputError(result.format_report())
    print(result.format_report())
