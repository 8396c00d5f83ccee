"""Steps at which SGD's expected risk grows, though that of a typical sample may fall."""

from torchlin.forms.visits import Visits
from torchlin.problems.spectrum import Spectrum


def is_erratic(form: Visits, spectrum: Spectrum, lr: float, kurtosis: float = 3) -> bool:
    """Whether the step is unstable in mean square, through so few coordinates that it differs much between samples.

    With h = ηλ and batches of B, second moments are stable if Σ h/(2 − h(1 + (kurtosis − 2)/B)) < B. Momentum
    lengthens the step by 1/(1 − momentum). A step's effect varies between batches like Σ h²/B.
    """
    lam, m, _ = spectrum.bands()
    size, h = form.batches.size, lr * lam / (1 - form.momentum)
    margin = 2 - lr * lam * (1 + (kurtosis - 2) / size)
    return bool((margin.min() <= 0 or m @ (h / margin) >= size) and m @ h**2 > 0.1 * size)
