"""Steps at which SGD's expected risk grows, though that of a typical sample may fall."""

from torchlin.forms.visits import Visits
from torchlin.problems.spectrum import Array, Spectrum


def is_stable(form: Visits, h: Array, multiplicity: Array, kurtosis: float) -> bool:
    """In mean square. With h = ηλ and batches of B, that is Σ h/(2 − h(1 + (kurtosis − 2)/B)) < B(1 − momentum)."""
    size = form.batches.size
    margin = 2 - h * (1 + (kurtosis - 2) / size)
    return bool(margin.min() > 0 and (multiplicity * h / margin).sum() < size * (1 - form.momentum))


def is_erratic(form: Visits, spectrum: Spectrum, lr: float, kurtosis: float = 3) -> bool:
    """Whether the step is unstable in mean square, through so few coordinates that it differs much between samples.

    A step's effect varies between batches like Σ h²/B, and momentum lengthens it by 1/(1 − momentum).
    """
    lam, m, _ = spectrum.bands()
    h = lr * lam
    return not is_stable(form, h, m, kurtosis) and bool(m @ (h / (1 - form.momentum)) ** 2 > 0.1 * form.batches.size)
