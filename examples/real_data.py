"""A real data set's spectrum as a table for problem=file. It needs scikit-learn.

The data are the diabetes study of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships it.
Only their covariance and least-squares fit are kept: torchlin draws new rows with the same Σ, w* and σ².

    python examples/real_data.py [TABLE.csv]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import torchlin
from torchlin.problems import File

X, y = load_diabetes(return_X_y=True)
X, y = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
eigenvalues, directions = np.linalg.eigh(X.T @ X / len(X))
w = np.linalg.lstsq(X, y)[0]
noise_var = float(np.sum((X @ w - y) ** 2) / (len(X) - X.shape[1] - 1))

path = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/diabetes.csv")
path.parent.mkdir(parents=True, exist_ok=True)
pd.DataFrame({"eigenvalue": eigenvalues, "weight": directions.T @ w}).to_csv(path, index=False)

for algo in "gd", "sgd", "ols":
    risk = torchlin.run(algo, File(path=path, noise_var=noise_var), n=100, trials=32, method="exact").summary["risk"]
    print(f"{algo:4} best excess risk {risk['best']:.4f}")
print(f"python -m torchlin problem=file problem.path={path} problem.noise_var={noise_var:.4f} n=100")
