"""Checks that settings apply to themselves, so that the command line and Python refuse the same input."""

import difflib
import importlib
import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation, localcontext
from functools import cache
from typing import Any, ClassVar, Self

_SIZE = re.compile(r"((?P<factor>[^*]+?)\*?)?n(\*\*(?P<power>.+))?")
_MAX_POWER = 4  # Of n in a size. At the largest n, and with the largest factor, float64 still holds it.
_SIZE_DIGITS = 60  # So n**1 is n, at any n.


class SettingError(ValueError):
    """Input that torchlin refuses. The message names the key, the cause and a remedy."""


def settle(settings: object, **values: object) -> None:
    """Store checked values in a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(settings, name, value)


def real(key: str, value: Any, low: float = 0, high: float = 1e100, *, strict: bool = False) -> float:
    """A number in [low, high], or in (low, high] if strict."""
    numeric = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (numeric and low <= value <= high) or (strict and value == low):
        span = f"above {low:g} and at most {high:g}" if strict else f"from {low:g} to {high:g}"
        raise SettingError(f"{key}={value} is not allowed. Give a number {span}.")
    return float(value)


def whole(key: str, value: Any, low: int = 1, high: int = 10**100) -> int:
    """An integer in [low, high]. It is read as a decimal, because int(1e30) is not 10³⁰."""
    try:
        number = Decimal(str(value))
        if number == number.to_integral_value() and low <= number <= high:
            return int(number)
    except InvalidOperation:
        pass
    raise SettingError(f"{key}={value} is not allowed. Give a whole number from {low} to {high:g}.")


def depends_on_n(size: Any) -> bool:
    """Whether a size is a multiple or a power of n, and no plain number."""
    return isinstance(size, str) and "n" in size


def count(key: str, value: Any, n: int, low: int = 1) -> int:
    """A size: an integer, a multiple such as `8n`, rounded up, or a power such as `2n**0.5`, rounded to nearest."""
    if not (isinstance(value, str) and (size := _SIZE.fullmatch(value))):
        if depends_on_n(value):
            raise _no_size(key, value)
        return whole(key, value, low)
    try:
        factor, power = Decimal(size["factor"] or 1), Decimal(size["power"] or 1)
        if not (0 < factor <= 10**50 and 0 <= power <= _MAX_POWER):
            raise _no_size(key, value)
    except InvalidOperation:
        raise _no_size(key, value) from None
    if not size["power"]:
        numerator, denominator = factor.as_integer_ratio()
        return -(-numerator * n // denominator)
    with localcontext(prec=_SIZE_DIGITS):
        return max(int((factor * Decimal(n) ** power).to_integral_value(ROUND_HALF_UP)), low)


def _no_size(key: str, value: str) -> SettingError:
    return SettingError(
        f"{key}={value} is not allowed. Give a whole number, a multiple of n such as 8n, or a power such as 2n**0.5, "
        f"with an exponent from 0 to {_MAX_POWER}."
    )


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise SettingError(f"{key}={value} is not allowed. Give true or false.")
    return value


def suggest(word: Any, options: Iterable[str], prefix: str = "") -> str:
    """A remedy for a misspelt word. The prefix that it shares with the options doesn't make it like any of them."""
    options = list(options)
    close = difflib.get_close_matches(str(word).lower(), options, n=1)
    guess = f"Did you mean {prefix}{close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(prefix + option for option in options)}."


def choice(key: str, value: Any, options: Iterable[str]) -> str:
    options = list(options)
    if value not in options:
        raise SettingError(f"{key}={value} is unknown. {suggest(value, options)}")
    return str(value)


def known_keys(prefix: str, given: Any, options: Iterable[str]) -> None:
    """Refuse a key that nothing would read."""
    options = list(options)
    if not isinstance(given, Mapping):
        keys = ", ".join(prefix + option for option in options)
        raise SettingError(f"{prefix[:-1]}={given} is not allowed. Set its keys: {keys}.")
    for key in map(str, given):
        if key not in options:
            raise SettingError(
                f"The key {prefix}{key} is unknown, and would be ignored. {suggest(key, options, prefix)}"
            )


@cache
def _keywords(constructor: Callable[..., None]) -> list[str] | None:
    """None if it takes any."""
    _, *parameters = inspect.signature(constructor).parameters.values()
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters) else [each.name for each in parameters]


class Keyed:
    """A class of settings. An unknown keyword is refused as on the command line, with the keys that exist."""

    _group: ClassVar[str]

    def __new__(cls, *arguments: Any, **keys: Any) -> Self:
        if (known := _keywords(cls.__init__)) is not None and not keys.keys() <= set(known):
            known_keys(f"{cls._group}.", keys, known)
        return super().__new__(cls)


def locate(key: str, path: str) -> Any:
    """Import `module.name`. A fault inside the module is the user's to debug, and keeps its traceback."""
    parts = str(path).split(".")
    for split in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:split])
        if not all(parts):
            break
        try:
            found = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            continue
        for name in parts[split:]:
            if not hasattr(found, name):
                raise SettingError(f"{key}={path} can't be imported: {module} has no {name}. Check the name.")
            found = getattr(found, name)
        return found
    raise SettingError(
        f"{key}={path} can't be imported: there is no such module. "
        "Write module.name, with the module in this folder, in --config-dir, or installed."
    )


def function(key: str, value: Any, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """A callable, given as itself, by a built-in's name, or as `module.name`."""
    if isinstance(value, str) and "." in value:
        value = locate(key, value)
    if callable(value):
        return value
    if not built_in:
        raise SettingError(f"{key}={value} is not a function. Give one as module.name.")
    return built_in[choice(key, value, built_in)]
