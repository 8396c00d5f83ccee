"""Tuned risks over n of GD, ridge and a filter of your own, with a figure and a LaTeX table."""

import time

import torchlin
from torchlin.algorithms import SpectralFilter
from torchlin.problems import PowerLaw

mine = SpectralFilter(gain=lambda mu, penalty: 1 / mu.clamp(min=penalty))
out = f"outputs/my_study_{time.time():.0f}"
study = torchlin.rates({"gd": "gd", "ridge": "ridge", "mine": mine}, PowerLaw(r=2), n=[64, 128, 256], out=out)
print(study.best.pivot(index="n", columns="algo", values="risk"))
print(f"For the paper: {out}/figures/rates.pdf and {out}/table.tex")
