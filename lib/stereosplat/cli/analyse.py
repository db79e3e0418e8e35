"""stereosplat analyse"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("responses", metavar="RESPONSES", type=Path, nargs="+", help="CSV or .xlsx files of trials")
    parser.add_argument(
        "--prefer",
        metavar="OPTION",
        default="",
        help="the option to report in detail (default: union or another dense initialization, else the top-ranked)",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="output directory")
    add_response_arguments(parser)
    parser.add_argument(
        "--include",
        choices=["pilot", "unfinished", "low-frame-rate"],
        action="append",
        default=[],
        help="also analyse these excluded trials; repeat it for several",
    )
    parser.add_argument(
        "--ratings",
        metavar="FILE",
        type=Path,
        action="append",
        help="exported ratings; repeat it for several (default: ratings/NAME beside each response file NAME)",
    )
    parser.add_argument(
        "--estimator",
        choices=["lme4", "builtin"],
        default="",
        help="what fits the GLMM (default: lme4, or for over 30 pairs the much faster builtin fit of the same model)",
    )
    parser.set_defaults(command=_run_analysis)


def add_response_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read response files."""
    parser.add_argument(
        "--column",
        metavar="NAME=HEADING",
        type=_parse_column_mapping,
        action="append",
        default=[],
        help="a column's heading in these files, such as participant=Subject; with several trials in a row, "
        "* stands for the trial's number; repeat it for each column",
    )
    parser.add_argument(
        "--choice-values",
        metavar=("A", "B"),
        nargs=2,
        default=(),
        help="the values of the column chosen that mean option_a and option_b, such as 0 1 for a button index, or f j",
    )
    parser.add_argument(
        "--recurring-ids",
        choices=["same-person", "different-people"],
        help="what a participant identifier in several files or sheets means (default: an error)",
    )


def _parse_column_mapping(text: str) -> tuple[str, str]:
    name, _, heading = text.partition("=")
    if not heading.strip():
        raise argparse.ArgumentTypeError(f"expected NAME=HEADING, such as participant=Subject, but got {text!r}")
    return name.strip().lower(), heading


def _run_analysis(arguments: argparse.Namespace) -> None:
    from stereosplat.stats.ratings import find_rating_files, read_ratings
    from stereosplat.stats.responses import read_responses

    trials = read_responses(
        arguments.responses,
        dict(arguments.column),
        arguments.recurring_ids,
        include_pilots="pilot" in arguments.include,
        choice_values=arguments.choice_values,
    )
    rating_paths = arguments.ratings or find_rating_files(arguments.responses)
    ratings = read_ratings(rating_paths, arguments.recurring_ids)

    # These imports are slow, so invalid input is reported before them.
    from stereosplat.report import conclusions, wording
    from stereosplat.report.analysis import write_report
    from stereosplat.stats.analysis import Analysis

    analysis = Analysis(trials, arguments.prefer, arguments.include, ratings, arguments.estimator)
    report_path = write_report(analysis, [*arguments.responses, *rating_paths], arguments.out)
    print(*wording.source(analysis), *wording.glmm(analysis), sep="\n")
    if len(analysis.comparisons):
        print(*wording.comparisons(analysis), sep="\n")
    if len(analysis.scale):
        print(*(conclusion.sentence for conclusion in conclusions.summarize_study(analysis)), sep="\n")
    for line in wording.describe_ratings(analysis):
        print(line)
    print(f"Open {report_path}")
