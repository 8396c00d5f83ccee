"""Refusing a feature that numbers the rows. Where the rows were sorted or collected by their labels, it leaks them."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from torchlin.problems.spectrum import Array
from torchlin.settings.checks import SettingError

_LEAST_SORTED = 5  # Fewer distinct numbers are in order too easily by chance: four are once in twelve times.
_LARGEST = 2.0**64  # No identifier is larger, and every float that is larger is whole.
_GLANCE = 16  # So many first rows rule out nearly every column.
# In lower case, PassengerId ends like these words, which are no identifiers.
_WORDS = "aid|bid|cid|grid|kid|lid|mid|oid|pid|uid|vid|hybrid"
_NAME = re.compile(
    rf"(.* )?(id|idx|uid|uuid|guid|pid|serial)( .*)?|(?!.*({_WORDS})$).*id|"  # id, user_id, id_user, userid
    r"(.* )?(no|nr|num|number|key)|index|row ?(index|name|no|nr|num|number)?s?"  # Serial No., index, row
)


def _sign_of_numbering(name: str, values: Array) -> str | None:
    """What suggests that a column of whole numbers that all differ is no measurement."""
    if _NAME.fullmatch(" ".join(re.findall(r"[^\W\d_]+", name.lower()))):
        return "is named like an identifier"
    rises = values[1:] > values[:-1]
    return "is in order" if len(values) >= _LEAST_SORTED and (rises.all() or not rises.any()) else None


def refuse_row_numbers(X: Array, rows: np.ndarray, names: Sequence[str], kept: Collection[str]) -> None:
    """`rows` are the places of the distinct rows, since a copy of a row repeats its number."""
    first = np.sort(X[rows[:_GLANCE]], axis=0)
    may_be = ((first % 1 == 0) & (abs(first) < _LARGEST)).all(0) & (first[1:] > first[:-1]).all(0) & (len(rows) > 1)
    for place in np.flatnonzero(may_be).tolist():
        name, values = names[place], X[rows, place]
        if name in kept or (values % 1).any() or len(np.unique(values)) < len(values):
            continue
        if sign := _sign_of_numbering(name, values):
            name = name.removeprefix("column ")
            raise SettingError(
                f"the column {name} has whole numbers that all differ, and {sign}. A row number can leak the labels. "
                f"""Leave it out with "problem.drop=['{name}']", or if it is meant as a feature, """
                f"""set "problem.keep=['{name}']"."""
            )
