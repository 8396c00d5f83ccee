"""A table gives the same numbers in every format, and in every way that pandas writes it as text."""

import csv
import gzip
import sys
import zipfile
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from torchlin import SettingError
from torchlin.problems import Data, File, examples

_rng = np.random.default_rng(0)
X, Y = np.round(_rng.standard_normal((12, 2)) * [1, 1e-7], 14), np.round(_rng.standard_normal(12), 14)
FRAME = pd.DataFrame({"a": X[:, 0], "k": ["NA", 'x "1", y;', "01"] * 4, "b": X[:, 1], "target": Y})
WITH_INDICATORS = np.column_stack([X[:, 0], np.tile(np.eye(3)[[1, 2, 0]], (4, 1)), X[:, 1]])
ENGINES = {".xlsx": "openpyxl", ".parquet": "pyarrow"}
SUFFIXES = [".csv", ".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip", *ENGINES]


def load(**keys):
    return Data(standardize=False, **keys).at(1)


def saved(frame, path):
    if path.suffix in ENGINES:
        pytest.importorskip(ENGINES[path.suffix])
    {".xlsx": frame.to_excel, ".parquet": frame.to_parquet}.get(path.suffix, frame.to_csv)(path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_same_numbers(tmp_path, suffix):
    found = load(path=saved(FRAME, tmp_path / f"d{suffix}"), categorical=["k"])
    assert found.X.tolist() == WITH_INDICATORS.tolist() and found.y.tolist() == Y.tolist()
    spectrum = pd.DataFrame({"Eigenvalue": [0.25, 1.5], "weight": [2, -1], "multiplicity": [2, 1]})
    eigenvalue, energy = File(path=saved(spectrum, tmp_path / f"s{suffix}")).at(1).coordinates([1, 2, 3, 4])
    assert eigenvalue.tolist() == [1.5, 0.25, 0.25, 0] and energy.tolist() == [1.5, 1, 1, 0]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_large_table_is_refused_before_pandas_reads_it(tmp_path, monkeypatch, suffix):
    path = saved(FRAME, tmp_path / f"d{suffix}")
    monkeypatch.setattr(examples, "LIMITS", examples.LIMITS._replace(entries=40))
    monkeypatch.setattr(pd, "read_csv", None)
    monkeypatch.setattr(pd, "read_parquet", None)
    with pytest.raises(SettingError, match="more than 40 entries"):
        load(path=path)


def test_a_compressed_file_is_limited_by_its_unpacked_size(tmp_path, monkeypatch):
    (tmp_path / "d.gz").write_bytes(gzip.compress(b"a,target\n" + b"1" * 10**5))
    monkeypatch.setattr(examples, "LIMITS", examples.LIMITS._replace(size=1000))
    with pytest.raises(SettingError, match="more than 1,000 bytes"):
        load(path=tmp_path / "d.gz")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_a_file_that_was_cut_short_is_refused(tmp_path, suffix):
    path = saved(FRAME, tmp_path / f"d{suffix}")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SettingError, match="it is damaged"):
        load(path=path, categorical=["k"])


@pytest.mark.parametrize(("suffix", "engine"), ENGINES.items())
def test_a_missing_engine_names_the_extra(tmp_path, monkeypatch, suffix, engine):
    (tmp_path / f"d{suffix}").touch()
    monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(SettingError, match=rf"need {engine}.*torchlin\[tables\]"):
        load(path=tmp_path / f"d{suffix}")


def test_an_archive_of_two_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        for name in "train.csv", "test.csv":
            archive.writestr(name, "a,target\n1,2\n")
    with pytest.raises(SettingError, match="it holds 2 files"):
        load(path=tmp_path / "d.zip")


def test_a_workbook_as_people_lay_it_out(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [], [None, "My data"], [None, "a\n(cm)", "target"], [None, 1.5, 2], [], [None, "#N/A", 1], [None, 3, 4]:
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(tmp_path / "d.xlsx")
    found = load(path=tmp_path / "d.xlsx", missing="drop")
    assert found.columns == ["a (cm)"] and found.X.tolist() == [[1.5], [3]] and found.y.tolist() == [2, 4]
    assert "the sheets Notes; above the header, rows 2; 1 with a missing value, rows 6" in found.origin


def test_a_workbooks_hidden_sheet_errors_and_numbers_as_text(tmp_path):
    def saved(area):
        book = pytest.importorskip("openpyxl").Workbook()
        book.active.sheet_state, shown = "hidden", book.create_sheet()
        for row in ["area", "k", "target"], [850, "a", 1], [area, "b", 2], [2.5, "#REF!", 4], [850, "a", 7]:
            shown.append(row)
        book.active = shown
        book.save(tmp_path / "d.xlsx")
        return load(path=tmp_path / "d.xlsx", categorical=["k"], missing="drop")

    assert saved(1.125).X.tolist() == [[850, 1, 0], [1.125, 0, 1], [850, 1, 0]]
    with pytest.raises(SettingError, match=r"1\.200 as text"):
        saved("1.200")


def test_text_over_several_lines_with_separators_in_it(tmp_path):
    notes = ["ok", "1 Main St, Apt 2\nSpringfield, IL", "x"]
    pd.DataFrame({"a": [1.5, 4, 2], "target": [2, 3, 1], "note": notes}).to_csv(tmp_path / "d.csv", index=False)
    assert load(path=tmp_path / "d.csv", drop=["note"]).X.tolist() == [[1.5], [4], [2]]


def test_every_way_in_which_pandas_writes_text(tmp_path):
    indices = [{"index": False}, {}, {"index_label": False}]
    for sep, decimal, quoting, index in product(",;\t ", ".,", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL], indices):
        if sep != decimal:
            FRAME.to_csv(tmp_path / "d.csv", sep=sep, decimal=decimal, quoting=quoting, **index)
            found = load(path=tmp_path / "d.csv", categorical=["k"])
            assert found.X.tolist() == WITH_INDICATORS.tolist(), (sep, decimal, quoting, index)


@pytest.mark.parametrize(("header", "quoting"), [(False, csv.QUOTE_MINIMAL), (True, csv.QUOTE_NONNUMERIC)])
def test_five_rows_of_5500_numbers(tmp_path, header, quoting):
    wide = np.random.default_rng(0).standard_normal((5, 5500))
    frame = pd.DataFrame(wide).add_prefix("a rather long name of a gene ")
    frame.to_csv(tmp_path / "d.csv", index=False, header=header, quoting=quoting, float_format="%.18e")
    found = load(path=tmp_path / "d.csv", header=header, target=frame.columns[-1] if header else -1)
    assert found.X.tolist() == wide[:, :-1].tolist() and found.y.tolist() == wide[:, -1].tolist()


@pytest.mark.parametrize(("last", "ambiguous"), [("0.5", "1.200"), ("0,5", "1,200")])
@pytest.mark.parametrize("whole_rows", [1, 300])
def test_one_clear_decimal_settles_the_sign_wherever_it_stands(tmp_path, last, ambiguous, whole_rows):
    (tmp_path / "d.csv").write_text("a;target\n" + "850;1\n" * whole_rows + f"{ambiguous};2\n3;{last}\n")
    found = load(path=tmp_path / "d.csv")
    assert found.X[-2, 0] == 1.2 and found.y[-1] == 0.5


def test_a_column_that_holds_no_numbers_settles_no_sign(tmp_path):
    (tmp_path / "d.csv").write_text("section;area;target\n1.1;850;190\n1.2;1.200;260\n")
    for key in "drop", "categorical":
        with pytest.raises(SettingError, match="may be a decimal or thousands"):
            load(path=tmp_path / "d.csv", **{key: ["section"]})


def test_arrays_in_any_byte_order_and_tensors(tmp_path):
    np.savez(tmp_path / "d.npz", X=X.astype(">f8"), y=Y.astype(">f8"))
    for keys in (
        {"path": tmp_path / "d.npz"},
        {"X": pd.DataFrame(np.column_stack([X, Y]).astype(">f8")), "target": 2},
        {"X": torch.tensor(X, requires_grad=True), "y": torch.tensor(Y, requires_grad=True)},
        {"X": torch.tensor(X).to_sparse(), "y": list(Y)},
        {"X": pd.DataFrame(X, [0] * 12), "y": pd.Series(Y, [0] * 12)},
    ):
        found = load(**keys)
        assert found.X.tolist() == X.tolist() and found.y.tolist() == Y.tolist()
    assert load(X=torch.tensor([[1.5], [2]], dtype=torch.bfloat16), y=[1, 2]).X.tolist() == [[1.5], [2]]
