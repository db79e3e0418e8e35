"""The tests that `analyse` would make in a study of a given design."""

import itertools
from dataclasses import dataclass

from stereosplat.stats.simulate import Design

INTERACTION = "method by condition"


@dataclass(frozen=True)
class Hypothesis:
    """A pair's preference in one condition, its difference between two, or the interaction of all."""

    name: str
    family: int  # Holm's correction is over the hypotheses of one family
    conditions: tuple[str, ...]
    pair_index: int | None  # in `Design.pair_indices`; None for the interaction
    logit: float  # the true effect. For the interaction, the largest difference of a pair between conditions


def list_hypotheses(design: Design) -> list[Hypothesis]:
    """List the design's tests. Conditions are compared for the pairs of the first option, as with --prefer."""
    pair_names = [f"{design.options[first]} over {design.options[second]}" for first, second in design.pair_indices]
    has_several_pairs = len(pair_names) > 1
    logits = {condition: design.get_pair_logits(condition) for condition in design.truths}
    hypotheses = []
    for family, condition in enumerate(logits):
        for index, pair_name in enumerate(pair_names):
            name = f"{condition}: {pair_name}" if has_several_pairs else condition
            name = pair_name if list(logits) == ["all"] else name  # responses without conditions
            hypotheses.append(Hypothesis(name, family, (condition,), index, logits[condition][index]))
    differences = {pair: logits[pair[0]] - logits[pair[1]] for pair in itertools.combinations(logits, 2)}
    for conditions, difference in differences.items():
        for index, pair_name in enumerate(pair_names[: len(design.options) - 1]):
            name = " against ".join(conditions) + (f", for {pair_name}" if has_several_pairs else "")
            hypotheses.append(Hypothesis(name, len(logits), conditions, index, difference[index]))
    if has_several_pairs and differences:
        largest_difference = max(abs(difference).max() for difference in differences.values())
        hypotheses.append(Hypothesis(INTERACTION, len(logits) + 1, tuple(logits), None, largest_difference))
    return hypotheses
