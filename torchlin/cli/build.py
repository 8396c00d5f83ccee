"""From a config's `_target_` nodes to objects."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from torchlin.folder import OPAQUE
from torchlin.settings import SettingError, known_keys, locate

_FACTORIES = ("optimizer", "scheduler")  # These are called later, with or without `_partial_`.


def build(key: str, node: Any) -> Any:
    """Hydra's `instantiate`, but a wrong name or key is one line, and a plug-in's own error is not wrapped."""
    if isinstance(node, list):
        return [build(key, item) for item in node]
    if not isinstance(node, Mapping):
        return node
    arguments = {name: build(f"{key}.{name}", value) for name, value in node.items() if not str(name).startswith("_")}
    if "_target_" not in node:
        return arguments
    if node.get(OPAQUE):
        raise SettingError(f"{key} was a Python object whose settings could not be saved. Run its script again.")
    target = locate(f"{key}._target_", node["_target_"])
    if not callable(target):
        raise SettingError(f"{key}._target_={node['_target_']} is not a class or a function. Check the name.")
    known_keys(f"{key}.", {name: 0 for name in node if name not in arguments}, ("_target_", "_partial_", "_convert_"))
    parameters = inspect.signature(target).parameters.values()
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        known_keys(
            f"{key}.",
            arguments,
            (p.name for p in parameters if p.name not in ("params", "optimizer") or key == "algo"),
        )
    if node.get("_partial_") or key.rpartition(".")[2] in _FACTORIES:
        return partial(target, **arguments)
    for p in parameters:
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in arguments:
            raise SettingError(f"{key}.{p.name} has no value. Give one: +{key}.{p.name}=…")
    return target(**arguments)


def build_group(key: str, node: Any) -> Any:
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise SettingError(f"The config of {key} has no _target_. Name its class, as in `_target_: module.Class`.")
    return build(key, node)


def build_algorithm(node: Mapping[str, Any], changes: Mapping[str, Any]) -> Any:
    """An algorithm with some keys changed. A key may be dotted, and a dictionary is merged."""
    changed = copy.deepcopy(dict(node))

    def assign(parent: dict[str, Any], key: str, value: Any) -> None:
        first, _, rest = key.partition(".")
        if not rest and not isinstance(value, Mapping):
            parent[first] = value
            return
        if not isinstance(parent.get(first), dict):
            parent[first] = {}
        for name, item in ({rest: value} if rest else value).items():
            assign(parent[first], name, item)

    for key, value in changes.items():
        assign(changed, key, value)
    return build_group("algo", changed)
