"""Names and paths on the command line stay as they were typed.

Hydra would read 2020_01 as the number 202001 and 1.10 as 1.1, take `true` and `null` for values of its own, and refuse
accents and brackets. It leaves alone what is in quotes.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from torchlin.cli.mistakes import GROUPS, key_of, named_files
from torchlin.settings.checks import SettingError

_PATHS = ("out", "problem.path", "study.path")
_COLUMNS = ("problem.target", "problem.drop", "problem.keep", "problem.categorical")
_CONFIGS = (*GROUPS, "study.algos", "study.against")  # They name YAML files, and null is no name there.

_QUOTED = r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*\""""
_ITEM = re.compile(rf"{_QUOTED}|(?![\s'\"])(?:\\.|\$\{{.*?\}}|[^\[\],])+")  # Of a list, or of a sweep.
_PATH_ITEM = re.compile(rf"{_QUOTED}|(?![\s'\"])(?:\$\{{.*?\}}|[^,])+")
_CHOICE = re.compile(r"choice\((.*)\)")
_OTHER_FUNCTION = re.compile(r"(range|interval|glob|sort|shuffle|tag|int|float|str|bool)\(.*\)")  # Hydra's.
_OWN_CLASS = re.compile(r"_target_[:=]\s*+(?!['\"]?torchlin\.)")


def _in_quotes(text: str) -> str:
    return text if text.startswith(("'", '"')) else QuotedString(text, Quote.single).with_quotes()


def as_name(text: str) -> str:
    """The text, in quotes if Hydra would not read it as text."""
    try:
        is_text = isinstance(OverridesParser.create().parse_override(f"key={text}").value(), str)
    except HydraException:
        is_text = False
    return text if is_text else _in_quotes(text.strip())


def _as_meant(word: str, names: Sequence[str]) -> str:
    if word == "study=null":
        return "~study"  # Hydra's way to choose no study.
    start, _, value = word.partition("=")
    key = key_of(word)
    if key in ("study.algos", "study.against") and value.startswith("{"):
        raise SettingError(f"{key} takes a list. Give labels as in '{key}=[first:ridge,second:ridge]'.")
    if key not in (*_PATHS, *names) or not value or word.startswith("~"):
        return word
    if key == "out" or (key in _PATHS and "," not in value):  # A comma lists several.
        return f"{start}={_in_quotes(value)}"
    if _OTHER_FUNCTION.fullmatch(value):
        return word

    def quoted(item: re.Match[str]) -> str:
        return item[0] if key in _CONFIGS and item[0] == "null" else as_name(item[0])

    if choice := _CHOICE.fullmatch(value):  # It would take the quotes off. Without it, the sweep is the same.
        value = choice[1]
    return f"{start}={(_PATH_ITEM if key in _PATHS else _ITEM).sub(quoted, value)}"


def as_meant(words: Sequence[str], config_dir: str | None) -> list[str]:
    """Rewrite the overrides so that Hydra reads them as the user means them.

    A problem of the user's own class may have a key such as `target` that is a number, so its keys are left alone.
    """
    files = named_files(Path(config_dir)) if config_dir else []
    texts = [path.read_text("utf-8", "replace") for path in files if path.parent.name not in ("algo", "study")]
    texts += [word for word in words if key_of(word) == "problem._target_"]
    names = _CONFIGS if any(map(_OWN_CLASS.search, texts)) else (*_CONFIGS, *_COLUMNS)
    return [_as_meant(word, names) for word in words]
