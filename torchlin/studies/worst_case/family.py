"""A family of problems, in which every number is c·nᵖ, and how it is written in words and in LaTeX."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from torchlin.report.legends import readable
from torchlin.report.tex import escaped
from torchlin.studies.worst_case.problems import Flat

_WHOLE = 1 + 1e-12  # A power such as (10¹⁰)^½ must not round to just below a whole number.
_LARGEST_DENOMINATOR = 12  # Powers are saved as floats, and are sums of halves, thirds and quarters.
_SYMBOLS = {"steps": "t", "lr": r"\eta", "penalty": r"\lambda", "momentum": r"\beta", "components": "k"}


class Law(NamedTuple):
    """The number c·nᵖ."""

    c: float
    p: float = 0.0

    def at(self, n: int) -> float:
        return self.c * float(n) ** self.p

    @property
    def power(self) -> Fraction:
        return Fraction(self.p).limit_denominator(_LARGEST_DENOMINATOR)

    def _written(self, constant: str, power: Callable[[Fraction], str], times: str) -> str:
        if self.c == 0 or self.p == 0:
            return constant
        of_n = "n" if self.p == 1 else power(self.power)
        return of_n if self.c == 1 else f"{constant}{times}{of_n}"

    @property
    def text(self) -> str:
        return self._written(f"{self.c:.15g}", lambda p: f"n^{p}" if p.denominator == 1 else f"n^({p})", "·")

    @property
    def tex(self) -> str:
        digits, _, exponent = f"{self.c:.15g}".partition("e")
        constant = rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits
        return self._written(constant, lambda p: f"n^{{{p}}}", r"\,")


class SettingLaw(NamedTuple):
    """The best value of one algorithm's key, which is c·nᵖ·(log n)^log_power."""

    algo: str
    key: str  # Such as `algo.steps`.
    law: Law
    log_power: int  # 0, 1 or −1.
    unit: str  # Of a step, such as `/gram`, or empty.
    is_whole: bool  # Whether it is rounded up.

    def at(self, n: int) -> Any:
        value = self.law.at(n) * math.log(n) ** self.log_power
        if self.unit:
            return f"{value:.6g}{self.unit}"
        return math.ceil(value / _WHOLE if value % 1 else value) if self.is_whole else value

    @property
    def _is_rounded(self) -> bool:
        return self.is_whole and bool(self.log_power or self.law.c % 1 or self.law.p % 1 or self.law.p < 0)

    @property
    def text(self) -> str:
        value = self.law.text + {0: "", 1: "·log n", -1: "/log n"}[self.log_power] + self.unit
        return f"{self.key.removeprefix('algo.')} = {f'⌈{value}⌉' if self._is_rounded else value}"

    @property
    def tex(self) -> str:
        value = self.law.tex + {0: "", 1: r" \log n", -1: r" / \log n"}[self.log_power]
        if self.unit:
            value += rf"\mbox{{{escaped(self.unit)}}}"
        name = self.key.removeprefix("algo.")
        symbol = _SYMBOLS.get(name, rf"\mbox{{{escaped(name)}}}")
        value = rf"\lceil {value} \rceil" if self._is_rounded else value
        return rf"\mbox{{{escaped(readable(self.algo))}:}} \quad {symbol}(n) = {value}"


class Band(NamedTuple):
    eigenvalue: Law
    multiplicity: Law  # It is rounded down.
    energy: Law  # Of one coordinate.

    @property
    def is_whole(self) -> bool:
        """Whether the multiplicity needs no rounding."""
        return self.multiplicity.c % 1 == 0 and self.multiplicity.p % 1 == 0


class Family(NamedTuple):
    bands: Sequence[Band]  # By descending eigenvalue.
    noise_var: Law
    settings: Sequence[SettingLaw] = ()  # The best ones, as far as they have formulas.

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Family":
        bands = [Band(*(Law(*band[name]) for name in Band._fields)) for band in saved["bands"]]
        settings = [SettingLaw(**each | {"law": Law(*each["law"])}) for each in saved["settings"]]
        return cls(bands, Law(*saved["noise_var"]), settings)

    @property
    def summary(self) -> dict[str, Any]:
        bands = [{name: list(law) for name, law in band._asdict().items()} for band in self.bands]
        settings = [each._asdict() | {"law": list(each.law)} for each in self.settings]
        return {"bands": bands, "noise_var": list(self.noise_var), "settings": settings}

    def at(self, n: int) -> Flat:
        eigenvalue, count, energy = np.array([[law.at(n) for law in band] for band in self.bands]).T
        multiplicity = np.where(count % 1 == 0, count, np.floor(count * _WHOLE))
        return Flat(eigenvalue, multiplicity, energy * multiplicity, self.noise_var.at(n))

    @property
    def words(self) -> str:
        def of_band(band: Band) -> str:
            count = band.multiplicity.text if band.is_whole else f"⌊{band.multiplicity.text}⌋"
            signal = f"with energy {band.energy.text}" if band.energy.c else "with no signal"
            if count == "1":
                return f"one eigenvalue {band.eigenvalue.text}, {signal}"
            return f"{count} eigenvalues {band.eigenvalue.text}, {'each ' if band.energy.c else ''}{signal}"

        noise = f"The noise variance is {self.noise_var.text}." if self.noise_var.c else "There is no noise."
        return f"Σ has {'; and '.join(map(of_band, self.bands))}. {noise} A coordinate's energy is λᵢw*ᵢ²."

    @property
    def tex(self) -> str:
        """A displayed formula that needs no package."""

        def line(band: Band) -> str:
            count = band.multiplicity.tex if band.is_whole else rf"\lfloor {band.multiplicity.tex} \rfloor"
            return rf"{band.eigenvalue.tex} & {count} & {band.energy.tex} \\"

        header = r"\lambda_i & \mbox{multiplicity} & \lambda_i (w^*_i)^2 \\ \hline"
        lines = [r"\[", r"\begin{array}{ccc}", header, *map(line, self.bands), r"\end{array}"]
        settings = [rf"\[ {each.tex} \]" for each in self.settings]
        return "\n".join([*lines, rf"\qquad \sigma^2 = {self.noise_var.tex}", r"\]", *settings, ""])
