"""Recompute the paper's stated means, ranges and claims from its published tables."""

from typing import Any

import pandas as pd

from stereosplat.io.paper_tables import load_paper_table
from stereosplat.tables.table import Table

_STATISTICS = {
    "mean": lambda rows, metric: rows[metric].mean(),
    "max": lambda rows, metric: rows[metric].max(),
    "range": lambda rows, metric: rows[metric].max() - rows[metric].min(),
    "gain": lambda rows, metric: rows.groupby("start")[metric].mean().diff()["union"],
}


def recompute_summaries() -> pd.DataFrame:
    """Return each summary that the paper states, its `recomputed` value, and whether it `agrees` within rounding."""
    claims = load_paper_table("stated", dtype={"stated": str})
    tables = {name: load_paper_table(name) for name in claims["table"].unique()}

    def check_claim(claim: Any) -> dict[str, Any]:
        rows = tables[claim.table]
        for column in ("scene", "stride", "start"):
            if pd.notna(level := getattr(claim, column)):
                rows = rows[rows[column] == level]
        value = _STATISTICS[claim.statistic](rows, claim.metric)
        cell_precision = 0.01 if claim.metric.startswith(("psnr", "stereoqa")) else 0.001
        tolerance = 0.5 * 10.0 ** -len(claim.stated.partition(".")[2])
        tolerance += cell_precision * (1 if claim.statistic in ("range", "gain") else 0.5)
        return {"recomputed": value, "agrees": abs(value - float(claim.stated)) <= tolerance + 1e-9}

    return claims.join(pd.DataFrame(map(check_claim, claims.itertuples())))


def disagreements() -> Table:
    """Return the table of stated summaries that differ from their recomputed values."""
    data = recompute_summaries().assign(source="published")
    mismatches = data[~data["agrees"]]
    index = pd.MultiIndex.from_arrays([mismatches["where"], list(map(_label_claim, mismatches.itertuples()))])
    text = pd.DataFrame(
        {"Stated": mismatches["stated"], "From its own table": mismatches["recomputed"].map("{:.4g}".format)}
    )
    caption = f"The paper's published summaries: {len(mismatches)} of {len(data)} do not follow from its tables."
    return Table(caption, data, text.set_axis(index))


def describe_consistency() -> str:
    """Return a sentence on how many of the paper's stated summaries follow from its tables."""
    agrees = recompute_summaries()["agrees"]
    return (
        f"Of the {len(agrees)} means, ranges and differences that the paper states, {agrees.sum()} follow from its "
        f"own tables and {(~agrees).sum()} do not."
    )


def remarks() -> list[str]:
    """Describe where the paper's text or metric directions contradict its published tables."""
    table1 = load_paper_table("table1").pivot(index=["scene", "stride"], columns="start")
    return [_describe_stereoqa_direction(table1), _describe_confidence_filter(), *_describe_seed_reversals(table1)]


def _label_claim(claim: Any) -> str:
    stride = f"1/{claim.stride:.0f}" if pd.notna(claim.stride) else None
    return ", ".join(filter(pd.notna, [f"{claim.statistic} of {claim.metric}", claim.scene, stride, claim.start]))


def _describe_stereoqa_direction(table1: pd.DataFrame) -> str:
    stereoqa = table1["stereoqa"]
    scene, stride = table1["ssim", "sfm"].idxmin()
    return (
        f"StereoQA's arrow points up, yet the run with the lowest SSIM, {scene} 1/{stride} from SfM, scores "
        f"{stereoqa['sfm'][scene, stride]} against the union's {stereoqa['union'][scene, stride]}. Read as lower is "
        f"better, the union beats SfM in {(stereoqa['union'] < stereoqa['sfm']).sum()} of {len(stereoqa)} rows."
    )


def _describe_confidence_filter() -> str:
    table3 = load_paper_table("table3").dropna().set_index("confidence_percentile")
    higher_is_better = table3.assign(lpips=-table3["lpips"])
    best_percentiles = higher_is_better.groupby("scene")[["psnr", "ssim", "lpips"]].idxmax().to_numpy()
    return (
        "Section 3.2 says that disabling the confidence filter hurts. In Table 3 the unfiltered initialization is "
        f"best in {(best_percentiles == 0).sum()} of {best_percentiles.size} columns."
    )


def _describe_seed_reversals(table1: pd.DataFrame) -> list[str]:
    sfm_means = load_paper_table("table5").set_index(["scene", "stride"])["psnr"]
    sfm = table1["psnr", "sfm"][sfm_means.index]
    union = table1["psnr", "union"][sfm_means.index]
    return [
        f"On {scene} 1/{stride}, Table 1's union ({union[scene, stride]} dB) beats its one SfM run, but not SfM's "
        f"mean over five seeds in Table 5 ({psnr} dB)."
        for (scene, stride), psnr in sfm_means[(sfm < union) & (union < sfm_means)].items()
    ]
