import csv
import io
import json

import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

import torchlin
from torchlin.storage.csv_tables import as_csv, as_stored

PIECES = [*"=+-@'\",; \t\r\n.e", "1", "10", "NA", "True", "inf", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@given(st.lists(TEXTS, min_size=2, max_size=2, unique=True), st.lists(TEXTS, min_size=1, max_size=3))
@example(["=1+1", "'=1+1"], ["1.10", "True"])
@example(["a\r=1", "-x"], ["b\r=1", "-1"])
def test_any_text_is_harmless_in_a_spreadsheet_and_is_read_back_as_given(names, cells):
    table = pd.DataFrame({names[0]: cells, names[1]: -1.5})
    rows = list(csv.reader(io.StringIO(as_csv(table).decode(), newline="")))
    assert len(rows) == len(cells) + 1
    for cell in (cell for row in rows for cell in row):
        assert cell[0] not in "=@\t\r" and (cell[0] not in "+-" or set(cell.strip()) <= set("+-.e0123456789"))
    assert as_stored(table).to_dict("list") == table.to_dict("list")


def test_users_names_come_back_from_a_folder_and_from_one_with_a_plain_header(tmp_path, undrawn):
    metrics = dict.fromkeys(["=1+1", "'@a"], lambda w, at: w.square().sum())
    result = torchlin.run(n=8, trials=2, metrics=metrics, overlay={"1.10": lambda *_, **__: 1.0}, out=tmp_path)
    assert ",'=1+1,'=1+1_se,''@a," in (tmp_path / "curves.csv").read_text()
    loaded = torchlin.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.curves, result.curves)
    assert "1.10" in set(loaded.bounds["bound"])

    del loaded.summary["text_columns"]
    loaded.summary["files"]["curves.csv"] = (tmp_path / "curves.csv").write_text(result.curves.to_csv(index=False))
    (tmp_path / "summary.json").write_text(json.dumps(loaded.summary))
    assert list(torchlin.load(tmp_path).curves) == list(result.curves)
