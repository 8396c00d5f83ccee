"""A plain PyTorch loop over torchlin's data: the paper's SGD, then ridge, on an nn.Linear."""

import torch

from torchlin.data import draw
from torchlin.optim import HalvingLR, RidgeCG
from torchlin.problems import PowerLaw

n, d = 256, 1000
spectrum = PowerLaw(d=d).at(n)
sample = draw(spectrum, n)  # Trial 0 of a run with problem=power_law problem.d=1000 n=256.
(X,), (y,) = sample.data.batch()


def new_model() -> torch.nn.Linear:
    model = torch.nn.Linear(d, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(model.weight)
    return model


model = new_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.25 / spectrum.trace)
scheduler = HalvingLR(optimizer, total_steps=n)
for row, label in zip(X, y, strict=True):
    optimizer.zero_grad()
    (0.5 * (model(row) - label) ** 2).backward()
    optimizer.step()
    scheduler.step()
print(f"SGD: {sample.risk(model.weight).item():.10f}")

model = new_model()
ridge = RidgeCG(model.parameters(), penalty=0.02)
while not ridge.converged:
    ridge.step(lambda: 0.5 * ((model(X)[:, 0] - y) ** 2).mean())
print(f"ridge: {sample.risk(model.weight).item():.10f}")
