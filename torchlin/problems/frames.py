"""A data set's rows and labels as arrays of finite numbers."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchlin.machine import memory
from torchlin.problems.cells import TextError, as_numbers, is_numeric
from torchlin.problems.columns import Keys, as_categories, chosen, indicators, matching, plain
from torchlin.problems.sheet import listed
from torchlin.problems.spectrum import Array
from torchlin.problems.totals import refuse_totals
from torchlin.settings.checks import SettingError

MAX_ENTRIES = 400_000_000  # The most numbers that a data set may have: 3.2 GB in float64.
_BYTES_PER_ENTRY = 24  # The memory that must be free: room for three copies of the data in float64.
SMALLER = "Use fewer rows or columns."

UNNAMED = re.compile(r"(unnamed: [\d.]+)?", re.IGNORECASE)  # No name, or the one that pandas gives such a column.
_UNNAMED_FIRST = re.compile(r"unnamed: 0[\d.]*", re.IGNORECASE)  # Pandas' name for one that came first in its file.


class Frame(NamedTuple):
    X: Array  # A copy of our own.
    y: Array
    names: list[str]
    kept: set[str]  # The names that problem.keep lists.
    left_out: list[str]
    warnings: Sequence[str] = ()


class _Roles(NamedTuple):
    """For each column of a table, whether it has that role."""

    target: np.ndarray
    categorical: np.ndarray
    dropped: np.ndarray
    kept: np.ndarray
    row_names: np.ndarray
    feature: np.ndarray  # The categorical columns are features too.


def require_size(entries: float, remedy: str = SMALLER) -> None:
    if entries > MAX_ENTRIES:
        raise SettingError(f"it has about {entries:.2g} numbers, and the limit is {MAX_ENTRIES:.0e}. {remedy}")
    memory.require(_BYTES_PER_ENTRY * entries, "The data set", remedy)


def _index_columns(table: pd.DataFrame, unnamed: np.ndarray) -> np.ndarray:
    """Mark those of the unnamed columns that are not empty. Each must be an index, as pandas and R write one."""
    marked = np.zeros(len(unnamed), dtype=bool)
    for place in np.flatnonzero(unnamed):
        labels = table.iloc[:, place]
        marked[place] = labels.notna().any()
        is_leading = unnamed[:place].all() or _UNNAMED_FIRST.fullmatch(str(labels.name))
        is_index = labels.is_unique and (not is_numeric(labels.dtype) or (labels % 1 == 0).all())
        if marked[place] and not (is_leading and is_index):
            raise SettingError(
                f"column {place + 1} has no name, and is no index of distinct rows. Name it if it is a feature, "
                f"""and if not, leave it out with "problem.drop=['{labels.name}']"."""
            )
    return marked


def _roles(table: pd.DataFrame, keys: Keys, is_numbered: bool, has_y: bool) -> _Roles:
    names = list(table.columns)
    dropped = chosen("problem.drop", keys.drop, names, is_numbered)
    kept = chosen("problem.keep", keys.keep, names, is_numbered)
    categorical = chosen("problem.categorical", keys.categorical, names, is_numbered)
    target = np.zeros_like(dropped) if has_y else matching(keys.target, names, is_numbered)
    if not has_y and (target.sum() != 1 or target.all()):
        remedy = "Set problem.target to its number, or to -1 for the last." if is_numbered else "Set problem.target."
        raise SettingError(f"it must have one column named {keys.target}, and others. {remedy}")
    listings = np.sum([target, dropped, kept, categorical], axis=0)
    if listings.max() > 1:
        raise SettingError(
            f"the column {names[listings.argmax()]} is in two of problem.target, problem.drop, problem.keep and "
            "problem.categorical. Leave it in one."
        )
    unnamed = np.array([bool(UNNAMED.fullmatch(plain(name))) for name in names]) & (listings == 0)
    index, feature = _index_columns(table, unnamed), ~(dropped | unnamed | target)
    if not feature.any():
        raise SettingError("no column is left as a feature. Name the columns, or list fewer in problem.drop.")
    return _Roles(target, categorical, dropped, kept, index, feature)


def _labels(y: Any, X: Any, features: pd.DataFrame, target: str) -> pd.DataFrame:
    """Check the labels y that are given apart from X, and return them as a table of one column."""
    if target.lower() != "target":
        raise SettingError(f"the labels are y, so problem.target={target} would be ignored. Give one of the two.")
    for place, name in enumerate(map(str, features.columns)):
        is_namesake = plain(name) == "target" or name == getattr(y, "name", None)
        if is_namesake and np.array_equal(features.iloc[:, place], np.ravel(y)):
            raise SettingError(f"the labels y are also the column {name} of X. Add it to problem.drop.")
    if np.shape(y) not in ((len(features),), (len(features), 1)):
        raise SettingError(f"y has the shape {np.shape(y)}, and X {len(features)} rows. Give one label for each row.")
    if not isinstance(y, pd.Series | pd.DataFrame):
        return pd.DataFrame(np.asanyarray(y).reshape(-1, 1), columns=["y"])
    if isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
        raise SettingError("X and y have different indices, so their rows may not match. Align them.")
    return pd.DataFrame(y)


def _converted(table: pd.DataFrame, categorical: np.ndarray, decimal: str) -> pd.DataFrame:
    """The table with categories in the marked columns, and numbers in all others."""
    table = table.copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        if categorical[place]:
            table.isetitem(place, as_categories(table.iloc[:, place], decimal).array)
        elif not is_numeric(dtype):
            table.isetitem(place, as_numbers(table.iloc[:, place], decimal))
    return table


def _text_remedy(error: TextError, is_label: bool, may_be_header: bool) -> str:
    name = str(error.column).removeprefix("column ")
    if may_be_header:
        return "If that row names the columns, set problem.header=true. " + _text_remedy(error, is_label, False)
    if is_label:
        return "The labels must be numbers. Correct them, or choose another column with problem.target."
    return (
        "If it should hold numbers, correct that cell. "
        f"""If not, give it an indicator for each value with "problem.categorical=['{name}']", """
        f"""or leave it out with "problem.drop=['{name}']"."""
    )


def _complete_rows(features: pd.DataFrame, labels: pd.DataFrame, missing: str) -> np.ndarray:
    """Mark the rows that have no missing value. Any other is refused, unless problem.missing=drop."""
    complete = np.ones(len(labels), dtype=bool)
    for table in features, labels:
        absent = table.isna().to_numpy()
        complete &= ~absent.any(axis=1)
        if missing == "refuse" and not complete.all():
            row = complete.argmin()
            raise SettingError(
                f"{table.columns[absent[row].argmax()]} is missing in row {table.index[row]}. "
                "Fill it in, or leave out such rows with problem.missing=drop."
            )
    if not complete.any():
        raise SettingError("every row has a missing value. Leave out the emptiest columns with problem.drop.")
    return complete


def _with_indicators(features: pd.DataFrame, categorical: np.ndarray) -> pd.DataFrame:
    """Put the indicators of each categorical column in its place."""
    columns = {place: features.iloc[:, place].cat.remove_unused_categories() for place in np.flatnonzero(categorical)}
    if not columns:
        return features
    counts = {place: len(column.cat.categories) for place, column in columns.items()}
    widest = max(counts, key=counts.__getitem__)
    require_size(
        len(features) * (np.sum(~categorical) + sum(counts.values())),
        f"The column {features.columns[widest]} has {counts[widest]:,} values. "
        "Move it from problem.categorical to problem.drop, or use fewer rows.",
    )
    parts, left = [], 0
    for place, column in columns.items():
        parts += [features.iloc[:, left:place], indicators(features.columns[place], column)]
        left = int(place) + 1
    return pd.concat([*parts, features.iloc[:, left:]], axis=1)


def _finite(table: pd.DataFrame) -> Array:
    values = table.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if not (finite := np.isfinite(values)).all():
        row, place = np.argwhere(~finite)[0]
        raise SettingError(f"{table.columns[place]} is infinite in row {table.index[row]}. Correct it, or delete it.")
    return values


def _as_table(X: Any, header: bool) -> pd.DataFrame:
    if np.ndim(X) != 2 or not np.shape(X)[0] * np.shape(X)[1]:
        raise SettingError(f"X has the shape {np.shape(X)}. Give a row of numbers for each example.")
    require_size(np.shape(X)[0] * np.shape(X)[1])
    if isinstance(X, pd.DataFrame):
        return X if header else X.set_axis(range(X.shape[1]), axis=1)
    values = X.toarray() if hasattr(X, "toarray") else np.asanyarray(X)
    return pd.DataFrame(values, copy=False).add_prefix("column ")


def from_arrays(X: Any, y: Any, keys: Keys, decimal: str = ".") -> Frame:
    """Check and copy the rows X and the labels y. If y is None, the labels are the column `keys.target` of X."""
    table = _as_table(X, keys.header)
    roles = _roles(table, keys, is_numbered=not (keys.header and isinstance(X, pd.DataFrame)), has_y=y is not None)
    features, categorical = table.loc[:, roles.feature], roles.categorical[roles.feature]
    labels = table.loc[:, roles.target] if y is None else _labels(y, X, features, keys.target)
    try:
        features = _converted(features, categorical, decimal)
        labels = _converted(labels, np.array([False]), decimal)
    except TextError as error:
        is_label, is_first = error.column == labels.columns[0], error.row == table.index[0]
        raise SettingError(f"{error} {_text_remedy(error, is_label, is_first and not keys.header)}") from None

    numbers = features.loc[:, ~categorical]
    for place in np.flatnonzero(roles.row_names | roles.dropped | roles.categorical):
        with_labels = pd.concat([numbers, labels.set_axis(numbers.index)], axis=1)
        refuse_totals(table.iloc[:, place], with_labels, roles.row_names[place])

    complete = _complete_rows(features, labels, keys.missing)
    left_out = ["the index column"] if roles.row_names.any() else []
    dropped = (str(name) or "without a name" for name in table.columns[roles.dropped])
    left_out += listed("by problem.drop, the columns", dropped)
    if not complete.all():
        left_out += listed(f"{np.sum(~complete):,} with a missing value, rows", table.index[~complete])
        features, labels = features[complete], labels[complete]
    features = _with_indicators(features, categorical)
    names, kept = list(map(str, features.columns)), set(map(str, table.columns[roles.kept]))
    return Frame(_finite(features), _finite(labels)[:, 0], names, kept, left_out)
