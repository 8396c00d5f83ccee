"""The words of a legend, for a reader who doesn't know the keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np

BOUNDS = {
    "gd_upper_ridge_type": "GD upper bound (Theorem 3.1)",
    "gd_lower": "GD lower bound (Theorem 4.1)",
    "gd_upper_sgd_type": "GD upper bound (Theorem 4.3)",
    "gd_upper_tight": "GD tight upper bound (Kim et al.)",
    "gd_lower_tight": "GD tight lower bound (Kim et al.)",
    "ridge_upper": "ridge upper bound (Prop. 2.1)",
    "ridge_lower": "ridge lower bound (Prop. 2.1)",
    "sgd_upper": "SGD upper bound (Prop. 2.2)",
    "sgd_lower": "SGD lower bound (Prop. 2.2)",
}
_ALGORITHMS = {
    "gd": "GD",
    "sgd": "one-pass SGD",
    "multi_epoch_sgd": "multi-epoch SGD",
    "tail_sgd": "tail-averaged SGD",
    "gradient_flow": "gradient flow",
    "pcr": "PCR",
    "ols": "least squares",
    "adam": "Adam",
}


def readable(name: str) -> str:
    """A user's own names stay as they are."""
    return (BOUNDS | _ALGORITHMS).get(name, name)


def once(lines: Iterable[tuple[str, Any, Any]]) -> list[tuple[str, Any, Any]]:
    """Of reference lines (label, numbers, style) that coincide, the first, with the labels of all."""
    kept: list[tuple[str, Any, Any]] = []
    for label, numbers, style in lines:
        for at, (labels, others, first) in enumerate(kept):
            if np.shape(numbers) == np.shape(others) and np.allclose(numbers, others, 1e-9, 0, equal_nan=True):
                kept[at] = f"{labels} = {readable(label)}", others, first
                break
        else:
            kept.append((readable(label), numbers, style))
    return kept
