"""Reading files in NumPy's formats."""

from collections.abc import Iterator
from contextlib import contextmanager

from torchlin.settings.checks import SettingError


@contextmanager
def numpy_errors(remedy: str) -> Iterator[None]:
    """Turn an error in reading a NumPy file into a SettingError that ends with `remedy`.

    Nearly every exception is caught, since damage shows as many kinds, from zlib, zipfile, the tokenizer or NumPy.
    """
    try:
        yield
    except (SettingError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise SettingError(f"it is damaged, or holds no arrays of numbers ({error}). {remedy}") from None
