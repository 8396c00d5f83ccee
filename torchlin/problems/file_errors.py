"""Why a file could not be read, in words."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchlin.settings.checks import SettingError

_OTHER_FORMATS = {
    "an Excel workbook": (".xlsx", ".xlsm", ".xlsb", ".xls"),
    "a spreadsheet": (".ods", ".numbers"),
    "an ARFF file": (".arff",),
    "a LIBSVM file": (".libsvm", ".svm", ".svmlight"),
    "a Parquet or Arrow file": (".parquet", ".feather", ".arrow"),
    "a JSON file": (".json", ".jsonl"),
    "a MATLAB or HDF5 file": (".mat", ".h5", ".hdf5"),
    "a file of R, Stata, SPSS or SAS": (".rds", ".rda", ".rdata", ".dta", ".sav", ".sas7bdat"),
    "a pickle": (".pkl", ".pickle", ".pt"),
    "a compressed archive": (".zip", ".gz", ".bz2", ".xz", ".tar", ".tgz"),
    "a NumPy array": (".npy",),
    "a NumPy archive": (".npz",),
}


@contextmanager
def file_errors(path: Path, numpy_suffix: str) -> Iterator[None]:
    """Turn a failure to read `path`, as text or as a NumPy file with that suffix, into a SettingError.

    A suffix only explains a failure, and causes none, since some programs write plain text under a name like a.xls.
    """
    try:
        yield
        return
    except OSError as error:
        raise SettingError(f"{error.strerror}. Give the path of a CSV or {numpy_suffix} file.") from None
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as CSV in UTF-8."
    except csv.Error as error:
        cause = f'{error}. Look for a " that is not closed.'
    except SettingError as error:
        cause = str(error)
    suffix = path.suffix.lower()
    for name, suffixes in _OTHER_FORMATS.items():
        if suffix in suffixes and suffix != numpy_suffix:
            cause = f"it is {name} ({suffix}), which is not read here. Save it as a plain CSV or {numpy_suffix} file."
    raise SettingError(cause)
