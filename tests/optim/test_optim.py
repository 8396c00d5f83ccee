import copy

import literal
import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.optim.lr_scheduler import ChainedScheduler, LinearLR, SequentialLR

from torchlin.optim import HalvingLR, RidgeCG


def setting(n, d, dtype=torch.float64, bias=False):
    rng = np.random.default_rng(0)
    X, y = torch.tensor(rng.standard_normal((n, d)), dtype=dtype), torch.tensor(rng.standard_normal(n) + 3, dtype=dtype)
    model = torch.nn.Linear(d, 1, bias=bias, dtype=dtype)
    for p in model.parameters():
        torch.nn.init.zeros_(p)
    return X, y, model


def closure(model, X, y, backward=True):
    def loss():
        value = 0.5 * (model(X)[:, 0] - y).square().mean()
        if backward:
            value.backward()
        return value

    return loss


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
@pytest.mark.parametrize(("n", "d", "penalty"), [(40, 10, 0.1), (20, 90, 0), (20, 90, 1e-17)])
@pytest.mark.parametrize("backward", [True, False])
def test_ridge_on_a_linear_layer_stays_put_past_convergence(n, d, penalty, dtype, tolerance, backward):
    X, y, model = setting(n, d, dtype)
    optimizer = RidgeCG(model.parameters(), penalty)
    for _ in range(100):
        optimizer.step(closure(model, X, y, backward))
    assert optimizer.converged
    wanted = literal.ridge_matrix(X.double().numpy(), penalty) @ y.double().numpy()
    assert literal.error(model.weight.detach()[0], wanted) < tolerance


def test_a_group_can_leave_the_intercept_unpenalised():
    X, y, model = setting(30, 5, bias=True)
    optimizer = RidgeCG([{"params": [model.weight]}, {"params": [model.bias], "penalty": 0}], penalty=0.5)
    while not optimizer.converged:
        optimizer.step(closure(model, X, y))
    peer = Ridge(alpha=30 * 0.5).fit(X.numpy(), y.numpy())
    assert literal.error([*model.weight[0].tolist(), model.bias.item()], np.r_[peer.coef_, peer.intercept_]) < 1e-11


def test_ridge_warns_if_it_stops_short():
    X, y, model = setting(30, 20)
    optimizer = RidgeCG(model.parameters(), rank=3)
    for _ in range(3):
        optimizer.step(closure(model, X, y))
    with pytest.warns(UserWarning, match="stopped short"):
        assert optimizer.converged


def test_ridge_round_trips_through_its_state_dict():
    X, y, model = setting(30, 20)
    optimizer = RidgeCG(model.parameters(), 0.01)
    for _ in range(4):
        optimizer.step(closure(model, X, y))
    twin = copy.deepcopy(model)
    restored = RidgeCG(twin.parameters())
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for _ in range(4):
        optimizer.step(closure(model, X, y))
        restored.step(closure(twin, X, y))
    assert torch.equal(model.weight, twin.weight)


def test_halving_is_the_papers_schedule_across_a_round_trip():
    def fresh():
        optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), lr=0.3)
        return optimizer, HalvingLR(optimizer, 200)

    (optimizer, scheduler), rates = fresh(), []
    for step in range(200):
        if step == 77:
            states = optimizer.state_dict(), scheduler.state_dict()
            optimizer, scheduler = fresh()
            optimizer.load_state_dict(states[0])
            scheduler.load_state_dict(states[1])
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert rates == literal.halving(0.3, 200)


def test_one_large_feature_does_not_end_the_search_in_float32():
    X, y, model = setting(100, 10, torch.float32)
    X[:, 0] *= 1e4
    torch.nn.init.constant_(model.weight, 0.3)
    optimizer = RidgeCG(model.parameters(), 1e-3)
    while not optimizer.converged:
        optimizer.step(closure(model, X, y))
    wanted = literal.ridge_matrix(X.double().numpy(), 1e-3) @ y.double().numpy()
    assert literal.error(model.weight.detach()[0], wanted) < 0.01


def test_a_changed_penalty_starts_a_new_search():
    X, y, model = setting(30, 20)
    optimizer = RidgeCG(model.parameters())
    for penalty in 1, 0.01:
        optimizer.param_groups[0]["penalty"] = penalty
        while not optimizer.converged:
            optimizer.step(closure(model, X, y))
        assert literal.error(model.weight.detach()[0], literal.ridge_matrix(X.numpy(), penalty) @ y.numpy()) < 1e-11


def rates_of(make, steps=40):
    optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), lr=0.3)
    scheduler, rates = make(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


def test_halving_combines_with_other_schedulers():
    def both(optimizer, steps):
        return [LinearLR(optimizer, 0.1, total_iters=10), HalvingLR(optimizer, steps)]

    warm_up = np.minimum(0.1 + 0.09 * np.arange(40), 1)
    chained, in_turn = (
        rates_of(lambda o: ChainedScheduler(both(o, 40))),
        rates_of(lambda o: SequentialLR(o, both(o, 30), [10])),
    )
    np.testing.assert_allclose(chained, warm_up * literal.halving(0.3, 40))
    np.testing.assert_allclose(in_turn, [*(0.3 * warm_up[:10]), *literal.halving(0.3, 30)])


def test_halving_goes_on_from_last_epoch():
    def resumed(optimizer):
        optimizer.param_groups[0]["initial_lr"] = 0.3
        return HalvingLR(optimizer, 40, last_epoch=24)

    assert rates_of(resumed, 15) == literal.halving(0.3, 40)[25:]
