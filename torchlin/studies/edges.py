"""Whether a best setting lies where its search ended, and how to search on."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torchlin.settings import SettingError
from torchlin.studies.search import Place, Risks
from torchlin.studies.space import Listed, numeric
from torchlin.tuner import FLAT, Knob


class Edge(NamedTuple):
    key: str
    where: str  # upper or lower, and: limit if the knob declares it, reach if the method refuses more, or else edge.
    remedy: str


def _lift(risks: Risks, knob: Knob, value: float, upper: bool) -> str:
    space = risks.space
    free = replace(space, free=True).knobs(risks.evaluator.spec.scales())
    if not space.free and knob.key in free and free[knob.key].limits[upper] != knob.limits[upper]:
        return "Lift it with study.tune=free."
    if knob.integer and value == 1:
        return "Tune the other keys too, with study.tune=free." if len(free) > 1 and not space.free else ""
    ends = [float(f"{end:.2g}") for end in ((value / 2, value * 4) if upper else (value / 4, value * 2))]
    low, high = (math.ceil(end) if knob.integer else knob._given(end) for end in ends)
    return f"Lift it with '+study.grid.{space.name}.{knob.key}={{low:{low},high:{high}}}'."


def edges(risks: Risks, best: Place) -> Iterator[Edge]:
    first_searched = risks.searched[:1]
    for index, axis in enumerate(risks.axes):
        key, at = f"algo.{axis.key}", best[index]
        # The first knob is tuned anew wherever another key is moved.
        held = [other for other in range(len(best)) if other != index and other not in first_searched]
        held = [other for other in held if index in risks.searched or other not in risks.searched]
        tried: dict[float, list[Place]] = {}
        for place in risks.curves:
            if all(place[other] == best[other] for other in held):
                tried.setdefault(place[index], []).append(place)
        if len(tried) < 2 or (isinstance(axis, Listed) and not numeric(axis.values)):
            continue
        neighbour = min((value for value in tried if value != at), key=lambda value: abs(value - at))
        if index in risks.searched[1:] and min(map(risks.risk, tried[neighbour])) <= (1 + FLAT) * risks.risk(best):
            continue  # It is a plateau.
        for upper, side in (False, "lower"), (True, "upper"):
            beyond = sorted((value for value in tried if value != at and (value > at) == upper), reverse=not upper)
            if beyond:
                found = [risks.curves[place] for place in tried[beyond[0]]]
                if all(isinstance(each, SettingError) for each in found):
                    yield Edge(key, f"{side} reach", f"The range ended there, because the next was refused: {found[0]}")
            elif isinstance(axis, Listed):
                yield Edge(
                    key, f"{side} edge", f"Lift it with more values in study.grid.{risks.space.name}.{axis.key}."
                )
            else:
                knob = risks.knob(index, best)
                at_limit = math.isclose(at, knob.limits[upper], rel_tol=1e-9)
                if not (risks.space.free and at_limit and at == 1):  # One step, or one epoch: there is no less.
                    yield Edge(key, f"{side} {'limit' if at_limit else 'edge'}", _lift(risks, knob, at, upper))
