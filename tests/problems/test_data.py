from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from scipy import sparse
from sklearn import datasets, kernel_ridge, linear_model, preprocessing

import torchlin
from torchlin import SettingError
from torchlin.algorithms import GD, MultiEpochSGD, Ridge, TailSGD, Torch
from torchlin.machine import streams
from torchlin.problems import Data, Table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PIXELS, DIGIT = datasets.load_digits(return_X_y=True)
PARITY = DIGIT % 2.0
X, Y = preprocessing.scale(PIXELS[:, PIXELS.std(0) > 0]), PARITY - PARITY.mean()
LEAST = np.mean((X @ np.linalg.lstsq(X, Y)[0] - Y) ** 2)
LINEAR = Data(X=PIXELS, y=PARITY)


def rows(n, population=None):
    return streams.drawn_rows(0, 0, 0, n, population or len(Y))


@pytest.mark.parametrize("method", ["exact", "train"])
@pytest.mark.parametrize("n", [40, 300])
def test_ridge_is_scikit_learns_on_the_same_rows(method, n):
    fit = linear_model.Ridge(alpha=n * 1e-2, fit_intercept=False).fit(X[rows(n)], Y[rows(n)])
    result = torchlin.run(Ridge(penalty=1e-2), LINEAR, n=n, trials=1, method=method)
    assert result.summary["risk"]["final"] == approx(np.mean((fit.predict(X) - Y) ** 2) - LEAST, rel=1e-6)
    assert "bias" not in result.curves


def test_kernel_ridge_is_scikit_learns_on_the_same_rows():
    pixels, y, drawn = PIXELS[:400] / 16, PARITY[:400], rows(100, 400)
    fit = kernel_ridge.KernelRidge(alpha=100 * 1e-4, kernel="rbf", gamma=0.1).fit(pixels[drawn], y[drawn])
    problem = Data(X=pixels, y=y, kernel="rbf", gamma=0.1, standardize=False, test=0)
    found = torchlin.run(Ridge(penalty=1e-4), problem, n=100, trials=1, method="exact").summary["risk"]["final"]
    assert found == approx(np.mean((fit.predict(pixels) - y) ** 2), rel=1e-8)


def test_adam_gets_the_datas_own_coordinates():
    w = torch.zeros(X.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer, (A, b) = torch.optim.Adam([w], lr=0.01), (torch.tensor(each[rows(50)]) for each in (X, Y))
    for _ in range(20):
        optimizer.zero_grad()
        (0.5 * ((A @ w - b) ** 2).mean()).backward()
        optimizer.step()
    summary = torchlin.run(
        Torch(optimizer=partial(torch.optim.Adam, lr=0.01), epochs=20), LINEAR, n=50, trials=1
    ).summary
    assert summary["risk"]["final"] == approx(np.mean((X @ w.detach().numpy() - Y) ** 2) - LEAST, rel=1e-6)
    assert summary["gaussian_twin"]["final"] is None


@pytest.mark.parametrize("algo", [GD(steps=30), TailSGD(), MultiEpochSGD(epochs=2, momentum=0.5)])
def test_exact_is_training(algo):
    train, exact = (torchlin.run(algo, LINEAR, n=150, trials=2, method=m).trials["risk"] for m in ("train", "exact"))
    np.testing.assert_allclose(train, exact, rtol=1e-8)


def test_gaussian_rows_have_their_twins_risk_and_digits_do_not():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((20_000, 20)) @ rng.standard_normal((20, 20))
    gaussian = Data(X=A, y=A[:, 0] + rng.standard_normal(len(A)))
    ratios = [
        torchlin.run(Ridge(), problem, n=400, trials=200, method="exact").summary["gaussian_twin"]["ratio"]
        for problem in (gaussian, LINEAR)
    ]
    assert ratios[0] == approx(1, abs=0.07) and ratios[1] > 2


def test_a_run_shows_the_twin_and_a_prediction_is_refused(cli):
    pd.DataFrame(PIXELS[:700]).assign(target=PARITY[:700]).to_csv("digits.csv")
    keys = "problem=data problem.path=digits.csv n=200 algo.steps=50"
    real, x, y = cli(keys), preprocessing.scale(PIXELS[:700]), PARITY[:700] - PARITY[:700].mean()
    lam, V = np.linalg.eigh(x.T @ x / 700)
    w, lam = np.linalg.lstsq(x, y)[0], np.where(lam > 1e-9, lam, 0)
    table = Table(lam, lam * (w @ V) ** 2, noise_var=np.mean((x @ w - y) ** 2))
    twin = torchlin.run(GD(steps=50), table, n=200, method="predict")
    curves = real.result.curves.dropna(subset="gaussian_twin").merge(twin.curves, on="step")
    assert len(curves) > 15 and curves["gaussian_twin"].tolist() == approx(curves["excess_risk_y"].tolist())
    assert "the index column" in real.out and "the constant columns 0, " in real.out
    for words in keys, "problem=data problem.path=digits.csv study=rates":
        refused = cli(words, "method=predict")
        assert refused.code and "Use method=exact" in refused.err and not refused.folder.exists()
    assert all("aren't known to hold" in bound["reason"] for bound in real.result.summary["bounds"].values())
    assert "Gaussian twin, predicted" in [text.get_text() for text in real.result.figure().legends[0].get_texts()]


CLEAN = "a,b,target\n1.5,2,3\n-1,0.25,4\n2,7,-6\n0,1,1\n"


def test_resuming_refuses_rows_in_another_order(cli, monkeypatch):
    Path("d.csv").write_text(CLEAN)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("torchlin.storage.run_folder.RunFolder.finish", lambda *_: 1 / 0)
        cli("problem=data problem.path=d.csv n=4 out=run")
    Path("d.csv").write_text(CLEAN.replace("2,7,-6\n", "") + "2,7,-6\n")
    assert "has changed" in cli("resume=true out=run").err
    Path("d.csv").write_text(CLEAN)
    assert cli("resume=true out=run").result.summary["status"] == "finished"


def read(tmp_path, content, **keys):
    (tmp_path / "d.csv").write_bytes(content.encode())
    return Data(path=tmp_path / "d.csv", standardize=False, **keys).at(4)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        "# " + CLEAN.replace(",", "  "),
        "\ufeffMy data, with a target\n\n" + CLEAN.replace("\n", ",,\r\n,,,,\r\n\r\n"),
        ",a,b,target\n0,1.5,2,3\n1,-1,0.25,4\n2,2,7,-6\n3,0,1,1\n",
        '"a" "b" "target"\n"w x" 1.5 2 3\n"x" -1 0.25 4\n"y" 2 7 -6\n"z" 0 1 1\n',
        "target,a,b\n3,1.5,2\n4,-1,0.25\n-6,2,7\n1,0,1",
        ",Unnamed: 0.1,Unnamed: 0,a,b,,target\n0,0,0,1.5,2,,3\n1,1,1,-1,0.25,,4\n2,2,2,2,7,,-6\n3,3,3,0,1,,1\n",
        '"A title on\ntwo lines",,\n' + CLEAN + "\t\n",
        "Features, target, and more\n\n" + CLEAN,
        CLEAN.replace("-", "−").replace("4\n", "4\n# a note, with 1,2\n"),
        "a,b,target\n1,1.5,2,3\n2,-1,0.25,4\n3,2,7,-6\n4,0,1,1\n",
        '"a","b","target"\n"52",1.5,2,3\n"75",-1,0.25,4\n"61",2,7,-6\n"9",0,1,1\n',
        "a,b,target\nMean Creek,1.5,2,3\nTotal Recall,-1,0.25,4\nUp,2,7,-6\nAll of Me,0,1,1\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    found = read(tmp_path, content)
    assert found.X.tolist() == [[1.5, 2], [-1, 0.25], [2, 7], [0, 1]] and found.y.tolist() == [3, 4, -6, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "\n1,,2", "b is missing in row 7"),
        (CLEAN + "1,2", "target is missing in row 6"),
        (CLEAN + "1,inf,2", "b is infinite in row 6"),
        (CLEAN + "1,red,2", "b has text, 'red', in row 6"),
        (CLEAN + "#N/A,1,2", "a is missing in row 6"),
        (CLEAN + "#DIV/0!,1,2", "a has text"),
        (CLEAN + "1,5,1,2", "row 6 has more cells"),
        (CLEAN.replace("target", "y"), "no header has a column named target"),
        (CLEAN.replace("b,", "target,"), "one column named target"),
        ("a;target\n1,500;2\n2;3", "may be a decimal or thousands"),
        (",a,target\nx,1,2\ny,2,1\nTotal,3,3", "seems to sum up"),
        (",a,target\n0.5,1,2\n0.1,2,1", "no name, and is no index"),
        (",a,target\nx,1,2\ny,2,1\nAll,3,3", "seems to sum up"),
        ("a,,target\n1,0,2\n2,1,1", "column 2 has no name"),
        (CLEAN.replace("a,b", '"a\n(cm)",b'), "runs over two lines"),
        ("a;target\n1.200;2,5\n2;3", "a is 1.200 in row 2, which may be a decimal or thousands"),
        *(
            (f"area;target\n850;190\n{cell};260".replace(";", sep), "in row 3, which may be a decimal or thousands")
            for cell in ("1.200", "1,200", "1.200,5", "1,200.5", "1.200.000", "1\u00a0200", "1'200")
            for sep in ";\t"
        ),
        ('a,target\n"1,200",1', "may be a decimal or thousands"),
        ('a,b,target\n1,"2,3\n4,5",6\n7,8,9', 'row 2 has a " that is not closed'),
        ('a,b,target\n1,2,3\n4,5,"6', 'row 3 has a " that is not closed'),
        (CLEAN + CLEAN, "a has text, 'a', in row 6"),
        ("k,a,target\n1,1,2\n2,2,5\nSumme,3,7", "k has text"),
        ("a,target\n", "no rows"),
        *(
            ("size,age,target\n52,10,200,1\n75,3,340,0\n61,25,180,1\n".replace(",", sep), "row 2 has more cells")
            for sep in ",;\t "
        ),
        ('"a","target"\n"52","10","1"\n"75","3","0"', "row 2 has more cells"),
        (CLEAN + "1,?,2", "b is missing in row 6.*problem.missing=drop"),
        (CLEAN + "1,N/a,2", "b is missing in row 6"),
        (CLEAN + "1,2020_01,2", "problem.categorical=.*problem.drop="),
        (CLEAN + "1,2\x005,2", "NUL"),
        (",a,target\nx,1,2\ny,2,1\nTotal sales,3,3", "seems to sum up"),
        (",a,target\nx,1,2\n# y,2,1", "row 3 starts with #"),
    ],
)
def test_faults_are_refused_with_their_cause(tmp_path, content, cause):
    with pytest.raises(SettingError, match=cause):
        read(tmp_path, content)


def test_truth_values_beside_an_empty_row(tmp_path):
    assert read(tmp_path, "a,target\nTrue,1\n\nFalse,2\n").X.tolist() == [[1], [0]]


def test_a_kernel_says_what_rounding_takes_from_it():
    x, y = np.random.default_rng(0).standard_normal((2, 300, 1))
    found = Data(X=x, y=y, kernel="rbf", test=0).at(1)
    assert found.d < 50 and f"all but {found.X.shape[1]} eigenvalues" in found.origin
    assert f"less {np.mean((found.X @ found.w_star - found.y) ** 2):.6g}" in found.origin


def test_arrays_frames_and_npz_agree_and_stay_untouched(tmp_path):
    frame, copy = pd.DataFrame(PIXELS).assign(Parity=PARITY), PIXELS.copy()
    np.savez(tmp_path / "d.npz", X=PIXELS, y=PARITY[:, None])
    read_back = frame.rename_axis("Unnamed: 0").reset_index()
    for problem in (
        Data(path=tmp_path / "d.npz"),
        Data(X=frame, target="parity"),
        Data(X=read_back, target="parity"),
        Data(X=copy, y=frame["Parity"]),
        Data(X=sparse.csr_matrix(PIXELS), y=PARITY),
    ):
        np.testing.assert_allclose(problem.at(1).X, X, atol=1e-12)
        assert problem.at(1).noise_var == approx(LEAST)
    assert (copy == PIXELS).all()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"X": 0.5 + np.arange(20_001)[:, None], "y": np.ones(20_001), "kernel": "rbf"},
            "the limit is 20,000",
        ),
        ({"X": np.broadcast_to(1.0, (10**6, 10**3)), "y": 0}, "more than 400,000,000 entries"),
        ({"X": [[1, 2], [3]], "y": [1, 2]}, "rows of X differ in length"),
        ({"X": pd.DataFrame({"a": [1, 2, 3], "target": [2, 5, 7]}, ["x", "y", "Total"])}, "seems to sum up"),
        ({"X": PIXELS, "y": PARITY[1:]}, "one label for each row"),
        ({"X": pd.DataFrame(PIXELS), "y": pd.Series(PARITY)[::-1]}, "different indices"),
        ({"X": np.ones((5, 2)), "y": np.arange(5)}, "every column is constant"),
        ({"X": PIXELS, "y": PARITY, "gamma": 1}, "would be ignored"),
        ({"X": PIXELS, "y": PARITY, "target": "price"}, "target=price would be ignored"),
        ({"X": pd.DataFrame({"a": DIGIT, "target": PARITY}), "y": PARITY}, "also the column target"),
        ({"X": pd.DataFrame({"a": DIGIT, "odd": PARITY}), "y": pd.Series(PARITY, name="odd")}, "also the column odd"),
        ({"X": np.ma.masked_equal(PIXELS, 16), "y": PARITY}, "is missing"),
        ({"X": np.column_stack([PIXELS, 1e15 + 1e9 * DIGIT]), "y": PARITY, "standardize": False}, "differ in size"),
    ],
)
def test_other_refusals(keys, cause):
    with pytest.raises(SettingError, match=cause):
        Data(**keys).at(1)
