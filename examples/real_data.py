"""Real rows beside their Gaussian twin, and a CSV file for the command line. It needs scikit-learn.

The data are Alpaydin and Kaynak's handwritten digits, as scikit-learn ships them. The label is a digit's parity.

    python examples/real_data.py [DATA.csv]
"""

import sys
from pathlib import Path

from sklearn.datasets import load_digits

import torchlin
from torchlin.algorithms import Ridge
from torchlin.problems import Data

digits = load_digits(as_frame=True).frame
digits["target"] %= 2

for n in 100, 800:
    summary = torchlin.run(Ridge(penalty=1e-3), Data(X=digits), n=n, trials=200, method="exact").summary
    print(f"n={n}: ridge has {summary['risk']['final']:.4f}, {summary['gaussian_twin']['ratio']:.2f} times the twin's")

path = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/digits.csv")
path.parent.mkdir(parents=True, exist_ok=True)
digits.to_csv(path, index=False)
print(
    f"python -m torchlin study=compare problem=data problem.path={path} 'study.algos=[gd,ridge,multi_epoch_sgd]' n=200"
)
