"""A user's own spectrum, from a table in a text file."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torchlin.problems.spectrum import Spectrum
from torchlin.problems.table import Table
from torchlin.settings import SettingError, real, suggest

MAX_BYTES, MAX_ROWS = 100_000_000, 1_000_000
COLUMNS = ("eigenvalue", "weight", "energy", "multiplicity")
_PLURALS = dict(zip(("eigenvalues", "weights", "energies", "multiplicities"), COLUMNS, strict=True))


@dataclass(frozen=True, kw_only=True)
class File:
    """Columns `eigenvalue`, either `weight` or `energy`, and optionally `multiplicity`.

    A row with multiplicity m counts as that row written m times.
    """

    path: str | Path
    noise_var: float = 1.0

    def __post_init__(self) -> None:
        real("problem.noise_var", self.noise_var)

    def at(self, n: int) -> Spectrum:
        try:
            columns = _read(Path(str(self.path)).expanduser())
            lam = columns["eigenvalue"]
            energy = columns["energy"] if "energy" in columns else lam * columns["weight"] ** 2
            return Table(lam, energy, columns.get("multiplicity", 1), self.noise_var)
        except OSError as error:
            cause = f"{error.strerror}. Give the path of a table, such as a CSV file."
        except UnicodeDecodeError:
            cause = "it is not UTF-8 text. Save it as CSV in UTF-8."
        except (SettingError, csv.Error) as error:
            cause = str(error)
        raise SettingError(f"problem.path={self.path}: {cause}")


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's index, its separator and its names. A title above it may mention eigenvalues too."""
    for index, line in enumerate(lines):
        for separator in "\t;, " if "eigenvalue" in line.lower() else "":
            cells = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True))
            names = [_PLURALS.get(name, name) for name in (cell.strip().lower() for cell in cells)]
            in_prose = separator == " " and not set(names) <= {*COLUMNS, ""}
            if "eigenvalue" in names and {"weight", "energy"} & set(names) and not in_prose:
                return index, separator, names
    raise SettingError("no row names the columns. Add a header with eigenvalue and either weight or energy.")


def _number(cell: str, name: str, row: int, separator: str) -> float:
    text = cell.strip().replace("−", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}" + (r"|\d+\.000" * (name == "multiplicity")), text):
        raise SettingError(f"row {row}: {name} {text} may be a decimal or thousands. Write it as 1.5 or 1500.")
    try:
        value = float(text if separator == "," else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        fault = f"{text!r} is not a finite number" if text else "is missing"
        raise SettingError(f"row {row}: {name} {fault}. Write a number such as 0.25 or 1e-3.")
    if value < 0 and name != "weight":
        raise SettingError(f"row {row}: {name} {text} is negative. Only a weight can be.")
    if name == "multiplicity" and (value % 1 or value == 0):
        raise SettingError(f"row {row}: multiplicity {text} is not a count. Write a whole number from 1 up.")
    return value


def _read(path: Path) -> dict[str, np.ndarray]:
    if path.stat().st_size > MAX_BYTES:
        raise SettingError(f"it is larger than {MAX_BYTES:,} bytes. Merge rows by their multiplicity.")
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    first, separator, names = _header(lines)
    if "weight" in names and "energy" in names:
        raise SettingError("it has both weight and energy. Keep one of the two columns.")
    for name in names:
        if name in COLUMNS and names.count(name) > 1:
            raise SettingError(f"it has two columns named {name}. Keep one.")
        if name not in COLUMNS and (name.startswith("mult") or name in ("count", "m")):
            raise SettingError(f"the column {name} would be ignored. {suggest('multiplicity', COLUMNS)}")

    columns: dict[str, list[float]] = {name: [] for name in names if name in COLUMNS}
    reader = csv.reader(lines[first + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        row = first + 1 + reader.line_num
        if not "".join(cells).strip() or re.match(r"#(\s|$)", cells[0]):  # A comment, unlike #N/A.
            continue
        if "".join(cells[len(names) :]).strip():
            raise SettingError(f"row {row} has more cells than the header. Write decimals with a point.")
        cells += [""] * len(names)
        for name, values in columns.items():
            values.append(_number(cells[names.index(name)], name, row, separator))
        if columns["eigenvalue"][-1] == 0 and columns.get("energy", [0])[-1] > 0:
            raise SettingError(f"row {row}: the eigenvalue is 0, so its energy λw² must be 0 too.")
        if len(columns["eigenvalue"]) > MAX_ROWS:
            raise SettingError(f"it has more than {MAX_ROWS:,} rows. Merge rows by their multiplicity.")
    if not columns["eigenvalue"]:
        raise SettingError("it has no rows under the header. Add one for each eigenvalue.")
    return {name: np.array(values) for name, values in columns.items()}
