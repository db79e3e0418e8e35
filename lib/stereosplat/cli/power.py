"""stereosplat power"""

import argparse
from pathlib import Path

from stereosplat.cli.analyse import add_response_arguments

_DESIGN_SUFFIXES = ".yml", ".yaml"
_OVERRIDES = {
    "power": (float, "the target power (default: 0.8)"),
    "participants": (int, "the participants in each condition, with which to count scenes"),
    "scenes": (int, "the scenes, with which to count participants"),
    "logit": (float, "the first option's true logit against the last, in every condition: 0.85 is 70%%, 1.1 is 75%%"),
    "sd_scene": (float, "the standard deviation of a pair's logit between scenes"),
    "sd_participant": (float, "the standard deviation of a pair's logit between participants"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="DESIGN.yml|RESPONSES.csv",
        type=Path,
        nargs="+",
        help="design files, a pilot's responses, or both; a design file overrides the pilot and earlier files",
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("power"), help="output directory (default: power)"
    )
    for name, (value_type, text) in _OVERRIDES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="N", type=value_type, help=text)
    parser.add_argument(
        "--test",
        dest="tests",
        metavar="NAME",
        action="append",
        help="plan for this test only, named as in the output; repeat it for several (default: all with a true effect)",
    )
    parser.add_argument(
        "--studies",
        metavar="N",
        type=int,
        default=0,
        help="simulated studies for each family of tests (default: by cost)",
    )
    parser.add_argument("--prefer", metavar="OPTION", default="", help="a pilot's option, as for `analyse`")
    add_response_arguments(parser)
    parser.set_defaults(command=_run_power)


def _run_power(arguments: argparse.Namespace) -> None:
    from stereosplat.errors import InputError
    from stereosplat.report import power as report
    from stereosplat.stats.design_settings import DesignSettings, estimate_settings, read_design_settings
    from stereosplat.stats.power import plan_study
    from stereosplat.stats.responses import read_responses

    output = report.build_output_directory(arguments.out, arguments.inputs)
    output.check()
    design_paths = [path for path in arguments.inputs if path.suffix.lower() in _DESIGN_SUFFIXES]
    stated = {name: value for path in design_paths for name, value in read_design_settings(path).items()}
    stated |= {name: value for name in (*_OVERRIDES, "tests") if (value := getattr(arguments, name)) is not None}
    estimated = {}
    notes: list[str] = []
    if response_paths := [path for path in arguments.inputs if path not in design_paths]:
        trials = read_responses(
            response_paths, dict(arguments.column), arguments.recurring_ids, True, arguments.choice_values
        )
        estimated = estimate_settings(trials, arguments.prefer)
        notes += report.describe_pilot(estimated, stated, trials["simulated"].any())
    try:
        settings = DesignSettings.from_dict(estimated | stated)
        plan = plan_study(settings.build_design(), settings.power, settings.tests, arguments.studies)
    except InputError as error:
        raise InputError(f"{', '.join(map(str, arguments.inputs))}: {error}") from None
    if settings.assumed_names:
        notes.append(f"Not stated, and so assumed from the paper: {', '.join(settings.assumed_names)}.")
    report.write_plan(plan, settings, output)
    sections = [*report.describe_design(plan.design), *notes], report.describe_tests(plan), report.summarize_plan(plan)
    print(*map("\n".join, sections), sep="\n\n")
    print(f"The table is {arguments.out / 'power.csv'}, and the curves are {arguments.out / 'curves.png'}")
