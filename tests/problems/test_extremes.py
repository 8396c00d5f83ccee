"""Numbers near the ends of float64's range, and damaged files in NumPy's formats."""

import numpy as np
import pytest
from pytest import approx

import torchlin
from torchlin import SettingError
from torchlin.problems import Data, File

X = np.random.default_rng(0).standard_normal((30, 3))
Y = X @ [1, -2, 3] + np.random.default_rng(1).standard_normal(30)


def risk(problem):
    return torchlin.run("ridge", problem, n=16, trials=2).summary["risk"]["final"]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("scale", [1e200, 5e307, 1e-200, [1e160, 1, 1], [1e300, 1e-300, 1]], ids=str)
def test_standardised_columns_may_have_any_size(scale, kernel):
    assert risk(Data(X=X * scale, y=Y, kernel=kernel)) == approx(risk(Data(X=X, y=Y, kernel=kernel)), rel=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"X": X * 1e200, "standardize": False}, "largest feature has the size"),
        ({"X": X * 1e-200, "standardize": False}, "largest feature has the size"),
        ({"X": X * [1e160, 1, 1], "standardize": False}, "largest feature has the size"),
        ({"X": X * [1e-200, 1, 1], "standardize": False}, "rounding would erase the small ones"),
        ({"y": Y * 1e200}, "largest label has the size"),
        ({"y": Y * 1e-200}, "largest label has the size"),
    ],
)
def test_other_sizes_beyond_float64_are_refused(keys, message):
    with pytest.raises(SettingError, match=message):
        Data(**{"X": X, "y": Y} | keys).at(8)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize("name", ["plain.npz", "compressed.npz", "eigenvalues.npy"])
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    path = tmp_path / name
    if name.endswith(".npy"):
        np.save(path, [1, 0.5, 0.25])
    else:
        (np.savez if name == "plain.npz" else np.savez_compressed)(path, X=X[:5], y=Y[:5])
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    damaged = [whole[:end] for end in range(0, len(whole), 13)]
    damaged += [whole[:at] + rng.bytes(1) + whole[at + 1 :] for at in range(len(whole))]
    for content in damaged:
        path.write_bytes(content)
        try:
            (File(path=path, r=1) if name.endswith(".npy") else Data(path=path)).at(8)
        except SettingError:
            refused += 1
    assert refused > len(damaged) / 2


def test_a_long_array_is_refused_by_its_header(tmp_path, monkeypatch):
    np.save(tmp_path / "long.npy", np.ones(1_000_001, dtype=np.int8))
    monkeypatch.setattr("torchlin.problems.file.Sheet", None)  # No row may be made.
    with pytest.raises(SettingError, match="more than 1,000,000 rows"):
        File(path=tmp_path / "long.npy", r=1).at(8)


def test_a_table_keeps_the_digits_after_many_zeros(tmp_path):
    (tmp_path / "small.csv").write_text("a,target\n" + "".join(f"0.0000000000000000{k}953,{k}\n" for k in (101, 202)))
    population = Data(path=tmp_path / "small.csv", standardize=False).at(8)
    assert population.X[:, 0] == approx([1.01953e-17, 2.02953e-17], rel=1e-14, abs=0)
