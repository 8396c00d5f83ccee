"""All that reads what an earlier release has stored. Other code sees only today's shapes.

Files may gain fields within one format. A field that is simply missing is read with a default where it is used. What
must be converted or found elsewhere is here.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlin.settings.checks import locate

Saved = Mapping[str, Any]

_FIRST_VERSION = "0.1.0"
_ITS_CONSTANTS = {"c1": 1, "c2": 1, "c3": 1}
TEXT_COLUMNS = ("reason", "algo")  # Of a table whose summary lists none. Its header has no escaped names either.


def version_of(summary: Saved) -> str:
    return str(summary.get("versions", {}).get("torchlin", _FIRST_VERSION))


def with_base_e(node: Any, replaces: bool = False) -> Any:
    """The config with `log_base` e for each class that has this key. A value that it names stays, unless `replaces`."""
    if isinstance(node, list):
        return [with_base_e(item, replaces) for item in node]
    if not isinstance(node, Mapping):
        return node
    found = {key: with_base_e(value, replaces) for key, value in node.items()}
    if "_target_" in node and (replaces or "log_base" not in node):
        target = locate("_target_", node["_target_"])
        if isinstance(target, type) and "log_base" in inspect.signature(target).parameters:
            found["log_base"] = "e"
    return found


def current_config(summary: Saved) -> dict[str, Any]:
    """The config of a run or a study, in today's keys.

    Version 0.1.0 had base e where a config names none. Its constants were all 1 unless the user had set some.
    """
    config = dict(summary["config"])
    if version_of(summary) == _FIRST_VERSION:
        config = with_base_e(config)
        if _ITS_CONSTANTS.items() <= config["bounds"].items():
            config["bounds"] |= dict.fromkeys(_ITS_CONSTANTS)
    return config


def sweeps_with_base_e(summary: Saved) -> bool:
    """Whether a sweep's jobs had base e by default. They are composed from today's files, whose default is 2."""
    is_given = any("algo.log_base" in word for word in summary["arguments"]) or "log_base" in str(summary["sources"])
    return summary.get("base_e", version_of(summary) == _FIRST_VERSION and not is_given)


def figures_as_pictures(folder: Path) -> dict[str, Any]:
    """What a Study shows, for a folder that has its figures as PNG files alone."""
    return {"figures": {path.stem: path.read_bytes() for path in sorted(folder.glob("figures/*.png"))}}


def lacks_tuned_risks(summary: Saved) -> bool:
    """Whether it is of a study=rates that has its tuned risks in results.csv alone."""
    return "exponents" in summary and "best" not in summary
