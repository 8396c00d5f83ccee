"""Linear updates as users write them, each with its number of states."""

import math
import runpy
from pathlib import Path

_EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples/linear_updates.py"))
dana, schedule_free = _EXAMPLES["dana"], _EXAMPLES["schedule_free"]


def decayed(at, state, gradient, decay=0.0):
    (w,) = state
    return (-at.lr * (gradient(w) + decay * w),)


def polynomial(at, state, gradient, power=1):
    return (-at.lr * ((at.steps - at.t + 1) / at.steps) ** power * gradient(state[0]),)


def moving_average(at, state, gradient, memory=50):
    mean, w = state
    dw = -at.lr * gradient(w)
    return (w + dw - mean) / memory, dw


def heavy_ball(at, state, gradient, beta=0.9):
    w, y = state
    dy = gradient(w) - (1 - beta) * y
    return -at.lr * (1 - beta) * (y + dy), dy


def by_previous_iterate(at, state, gradient, beta=0.9):
    """The same as `heavy_ball`."""
    w, before = state
    return beta * (w - before) - at.lr * (1 - beta) * gradient(w), w - before


def nesterov(at, state, gradient, friction=3):
    """It is accelerated, so its step must shrink for the noise to stay bounded."""
    w, v = state
    kept = at.t / (at.t + friction)
    dv = -friction / (at.t + friction) * v - at.lr / at.steps * gradient(w + kept * v)
    return v + dv, dv


def stepped(at, state, gradient, drop=0.7, where=0.83):
    """A warm-up, a drop and a cosine, with momentum, decoupled weight decay and a moving average."""
    mean, w, y = state
    lr = (
        at.lr
        * min(at.t / 100, 1)
        * (drop if at.t > where * at.steps else 1)
        * (1.2 + math.cos(3 * at.t / at.steps))
        / 2
    )
    dy = 0.2 * (gradient(w) - y)
    dw = -lr * (y + dy + 1e-3 * w)
    return (w + dw - mean) / 10, dw, dy


STATES = {
    dana: 2,
    schedule_free: 2,
    decayed: 1,
    polynomial: 1,
    moving_average: 2,
    heavy_ball: 2,
    by_previous_iterate: 2,
    nesterov: 2,
    stepped: 3,
}
