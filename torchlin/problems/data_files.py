"""A data set from a CSV or an .npz file."""

import zipfile
from itertools import compress, islice
from pathlib import Path

import numpy as np

from torchlin.problems.cells import is_number
from torchlin.problems.columns import Keys, chosen, plain
from torchlin.problems.file_errors import file_errors
from torchlin.problems.frames import SMALLER, UNNAMED, Frame, from_arrays, require_size
from torchlin.problems.header import Header, find_header, is_row, numbered_header, split
from torchlin.problems.numpy_files import numpy_errors
from torchlin.problems.sheet import SAMPLE_ROWS, Sheet, listed, read_sheet
from torchlin.settings.checks import SettingError

MAX_BYTES = 8_000_000_000  # A larger file is refused before it is opened.


def _from_npz(path: Path, keys: Keys) -> Frame:
    with numpy_errors("Write it with numpy.savez(path, X=X, y=y)."):
        with zipfile.ZipFile(path) as archive:
            require_size(sum(member.file_size for member in archive.infolist()) / 8)  # 8 bytes to a float64.
        with np.load(path) as arrays:
            names = [[key for key in arrays if key.lower() == name] for name in "xy"]
            if any(len(each) != 1 for each in names):
                raise SettingError(f"it holds {', '.join(arrays)}. Write it with numpy.savez(path, X=X, y=y).")
            X, y = arrays[names[0][0]], arrays[names[1][0]]
            left_out = [key for key in arrays if key.lower() not in ("x", "y")]
    frame = from_arrays(X, y, keys)
    return frame._replace(left_out=left_out + frame.left_out)


def _header(head: list[str], keys: Keys) -> Header:
    if not keys.header:
        if header := numbered_header(head):
            return header
        raise SettingError("it has no rows of numbers between commas, semicolons, tabs or spaces.")
    target = plain(keys.target)
    if header := find_header(head, lambda names: target in names and len(names) > 1, {target}):
        return header
    first = [line for line in head if is_row(line)][:1]
    if numbered_header(first):
        remedy = (
            "Its first row holds numbers. If that is no header, set problem.header=false, which names the columns "
            "0, 1, …, and problem.target=-1 for the last. If it is one, name a column of it with problem.target, "
            "and give that column a name that is no number."
        )
    else:
        remedy = "Name the column of labels with problem.target, or set problem.header=false if there is no header."
    raise SettingError(f"no header has a column named {target}, between commas, semicolons, tabs or spaces. {remedy}")


def _refuse_labels_as_comments(sheet: Sheet, keys: Keys) -> None:
    """Refuse a comment that would also fit as a row, if the first column holds names that may start with #."""
    names = list(sheet.cells.columns)
    is_listed = chosen("problem.drop", keys.drop, names, not keys.header)[0]
    is_listed |= chosen("problem.categorical", keys.categorical, names, not keys.header)[0]
    if is_listed or UNNAMED.fullmatch(names[0]):
        for row, cells in sheet.comments.items():
            if len(cells) >= len(names) and any(map(is_number, cells[1:])):
                raise SettingError(f"row {row} starts with #, as a label or as a comment. Take the # out, or the row.")


def _sheet(path: Path, keys: Keys) -> tuple[Sheet, list[str]]:
    """Read the file. Return its rows, and warnings about how it was read."""
    with path.open(encoding="utf-8-sig") as file:
        head = list(islice(file, SAMPLE_ROWS))
        header = _header(head, keys)
        bytes_per_line = np.mean([len(line) for line in head[max(header.start - 1, 0) :] if line.strip()])
        require_size(path.stat().st_size / bytes_per_line * len(header.names))
        # Categories stay text, or pandas might read 1 as a number in one part of a file and as a word in another.
        categorical = chosen("problem.categorical", keys.categorical, header.names, not keys.header)
        sheet = read_sheet(head, file, header, set(compress(header.names, categorical)))
    if sheet.cells.empty:
        raise SettingError("it has no rows under the header.")
    first_row = split(next(filter(is_row, head), ""), header.separator)
    may_be_header = not keys.header and first_row == header.names
    warning = "The first row is 0, 1, …, and is used as data. If it names the columns, set problem.header=true."
    return sheet, [warning] if may_be_header else []


def _from_csv(path: Path, keys: Keys) -> Frame:
    sheet, warnings = _sheet(path, keys)
    _refuse_labels_as_comments(sheet, keys)
    frame = from_arrays(sheet.cells, None, keys, sheet.decimal)
    left_out = listed("above the header, rows", sheet.titles) + listed("as comments, rows", sheet.comments)
    return frame._replace(left_out=left_out + frame.left_out, warnings=warnings)


def from_file(path: Path, keys: Keys) -> Frame:
    with file_errors(path, ".npz"):
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"it is larger than {MAX_BYTES:.0e} bytes. {SMALLER}")
        return _from_npz(path, keys) if path.suffix.lower() == ".npz" else _from_csv(path, keys)
