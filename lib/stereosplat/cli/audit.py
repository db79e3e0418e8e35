"""The `stereosplat audit` command."""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stereosplat.errors import InputError
from stereosplat.io.metric_columns import BINOCULAR_COLUMNS, BINOCULAR_SCORE
from stereosplat.io.outputs import OutputDirectory
from stereosplat.pipeline.settings import DEVICES, Settings

if TYPE_CHECKING:
    import pandas as pd

    from stereosplat.pipeline.audit import Audit

_SETTING_NAMES = "metres_per_unit", "ipd_m", "convergence_m", "device"
_PRINTED_VIEW_COUNT = 10
_PLOTTED_VIEW_COUNT = 4
_OUTPUT_NAMES = "audit_regions.png", "audit_maps.png", "audit.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = Settings()
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a 3D Gaussian Splatting PLY, or a run directory")
    add(
        "--cameras",
        metavar="PATH",
        type=Path,
        help="a cameras.json, run directory, prepared scene, COLMAP project or transforms.json "
        "(default: the model's cameras.json)",
    )
    add(
        "--reference",
        metavar="PATH",
        help="reference geometry: a PLY of Gaussians or points, a COLMAP project, a directory of depth maps, "
        "or demo:NAME",
    )
    add("--out", metavar="DIR", type=Path, help="the directory for audit.csv and the figures (default: only print)")
    add("--every", metavar="K", type=_parse_count, default=1, help="use every K-th camera (default: %(default)s)")
    add("--width", metavar="PX", type=_parse_count, help="the trained width (default: a run's own, or at most 1,600)")
    add("--metres-per-unit", metavar="X", type=float, help="the metric scale (default: the cameras' own, or assumed)")
    add(
        "--ipd-m",
        metavar="M",
        type=float,
        help=f"the interpupillary distance (default: a run's own, or {defaults.ipd_m})",
    )
    add(
        "--convergence-m",
        metavar="M",
        type=float,
        help=f"the distance of zero disparity (default: a run's own, or {defaults.convergence_m})",
    )
    add("--pixels-per-degree", metavar="P", type=float, help="the display's resolution (default: a Quest 2's)")
    add("--no-frame-check", action="store_true", help="do not compare the model with the cameras' points and images")
    add("--device", choices=DEVICES, help="(default: cuda if available)")
    parser.set_defaults(command=_run_audit)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)


def _run_audit(arguments: argparse.Namespace) -> None:
    if arguments.pixels_per_degree is not None and not 1 <= arguments.pixels_per_degree < math.inf:
        raise InputError(f"--pixels-per-degree must be a number of at least 1, not {arguments.pixels_per_degree:g}.")
    output = OutputDirectory(arguments.out, "audit", _OUTPUT_NAMES) if arguments.out else None
    if output:
        output.check()

    from stereosplat.binocular.evaluator import EMPTY_VIEW_REASON
    from stereosplat.pipeline.summary import summarize_scores

    audit = _open_audit(arguments)
    if output:
        output.path.mkdir(parents=True, exist_ok=True)  # fails before the evaluation if it is not writable
    width, height = next(iter(audit.cameras.values())).size
    print(f"{len(audit.cameras)} views at {width} x {height}")
    print(f"Scale: {audit.scale}")
    if not audit.is_frame_verified:
        print("Frame: not verified. The model was compared with no images or points.")
    if audit.reference:
        print(f"Reference: {audit.reference.title}")

    table = audit.ranking()
    if table["not_computed"].str.contains(EMPTY_VIEW_REASON).all():
        raise InputError(f"The cameras see nothing of {arguments.model}. Check that they and the scale are its own.")
    columns = BINOCULAR_COLUMNS if audit.reference else [BINOCULAR_SCORE]
    worst_views = table[["view", *columns]].head(_PRINTED_VIEW_COUNT)
    print(worst_views.to_string(index=False, float_format="{:.2f}".format, na_rep="not computed"))
    print(summarize_scores(table, columns))
    if output:
        with output.replace_files() as staging_directory:
            _write_outputs(audit, table, staging_directory)
        print(f"Wrote {output.path}")


def _open_audit(arguments: argparse.Namespace) -> Audit:
    from stereosplat.pipeline.audit import Audit

    settings = {name: value for name in _SETTING_NAMES if (value := getattr(arguments, name)) is not None}
    audit = Audit.of_files(
        arguments.model,
        arguments.cameras,
        arguments.reference,
        arguments.width,
        check_frame=not arguments.no_frame_check,
        **settings,
    )
    cameras = dict(list(audit.cameras.items())[:: arguments.every])
    return replace(audit, cameras=cameras, pixels_per_deg=arguments.pixels_per_degree or audit.pixels_per_deg)


def _write_outputs(audit: Audit, table: pd.DataFrame, directory: Path) -> None:
    from stereosplat.io.text import format_csv
    from stereosplat.plots import binocular

    (directory / "audit.csv").write_text(format_csv(table), encoding="utf-8")
    views = table.dropna(subset=BINOCULAR_SCORE)["view"].head(_PLOTTED_VIEW_COUNT).tolist()
    if not views:
        return
    findings = {view: audit.findings(view) for view in views}
    binocular.worst_regions(findings, audit.scale, "The worst views").savefig(directory / "audit_regions.png", dpi=150)
    binocular.maps(findings[views[0]], audit.scale, views[0]).savefig(directory / "audit_maps.png", dpi=150)
