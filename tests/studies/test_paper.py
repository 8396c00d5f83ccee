"""The rules can fail: each is given the true claim, and then a false one."""

from dataclasses import replace

import literal
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from torchlin.problems import PowerLaw
from torchlin.studies import exponents
from torchlin.studies.paper import CLAIMS, MEASUREMENTS, dominance_claims, measurements, open_questions
from torchlin.theory import bounds


def measure(name, units=slice(None)):
    rows = [row for unit in list(MEASUREMENTS[name](0))[units] for row in unit()]
    return pd.DataFrame(rows).assign(measurement=name).astype({"n": float})


def verdict(name, rows):
    return CLAIMS[name].judge(rows).verdict


@pytest.fixture
def small_survey(monkeypatch):
    monkeypatch.setattr(measurements, "PROBLEMS", {"power law, r=2": PowerLaw(r=2)})
    monkeypatch.setattr(measurements, "SAMPLED_N", 100)
    monkeypatch.setattr(measurements, "SURVEY_N", (10**12,))


def test_a_bound_with_a_term_missing_is_contradicted(small_survey, monkeypatch):
    rows = measure("survey")
    for name in "proposition_2_1", "theorem_3_1", "theorem_3_2", "theorem_4_1", "theorem_4_3", "theorem_4_4":
        assert verdict(name, rows) == "reproduced"
    assert verdict("theorem_3_2", rows.replace({"algo": {"gd": "ridge", "ridge": "gd"}})) != "reproduced"
    assert verdict("theorem_4_1", rows.assign(gd_lower=rows["gd_upper_ridge_type"])) == "contradicted"

    def gd_upper_ridge_type(at, t, lr, whole=bounds.gd_upper_ridge_type):
        terms = whole(at, t, lr)
        return replace(terms, terms={name: term for name, term in terms.terms.items() if name != "variance"})

    monkeypatch.setattr(bounds, "gd_upper_ridge_type", gd_upper_ridge_type)
    assert verdict("theorem_3_1", measure("survey")) == "contradicted"


def test_a_wrong_exponent_is_contradicted(monkeypatch):
    monkeypatch.setattr(measurements, "SOURCES", (0.1, 0.5, 2.0))
    monkeypatch.setattr(measurements, "RATE_N", (10**10, 10**13))
    rows, names = measure("rates"), [name for name, claim in CLAIMS.items() if claim.measurements == ("rates",)]
    assert [verdict(name, rows) for name in names] == ["reproduced"] * 6
    monkeypatch.setattr(exponents, "minimax", lambda a, r: a * r / (1 + a * r))
    assert "reproduced" not in [verdict(name, rows) for name in names if name != "table_2"]
    assert verdict("corollary_5_4", rows) == verdict("table_2", rows) == "contradicted"


def test_theorem_4_2():
    rows = measure("spike", slice(0, 5, 4))
    found = CLAIMS["theorem_4_2"].judge(rows)
    assert 1e29 < found.evidence["crossover"] < 1e30 and found.verdict == "reproduced"
    assert dominance_claims._hard_example(rows, gd_exponent=0.1).verdict == "contradicted"
    assert dominance_claims._hard_example(rows, sgd_exponent=1.1).verdict == "contradicted"


def test_the_base_of_the_logarithm_decides_proposition_2_2_at_huge_n():
    natural, binary = (measurements._last_step_floor(10**26, base) for base in (np.e, 2))
    assert natural["risk"] == approx(0.25 / 2**59 / 2, rel=1e-6)  # The last step's stationary risk, η tr Σ/2.
    assert binary["risk"] < binary["expression"] < natural["risk"] / 1000


def test_example_1_and_appendix_a_can_fail():
    spectra, fixed = measure("spectra"), measure("fixed_design")
    assert verdict("example_1", spectra) == verdict("appendix_a", fixed) == "reproduced"
    assert verdict("example_1", spectra.replace("polylog", "claimed to satisfy it")) == "contradicted"
    assert verdict("appendix_a", fixed.assign(expression=fixed["expression"] * fixed["n"] ** 0.2)) == "contradicted"


def test_fixed_design_risk_equals_the_matrices():
    lam, energy = literal.power_law(30)
    X, lr = np.linalg.qr(np.random.default_rng(0).standard_normal((30, 30)))[0] * np.sqrt(30 * lam), 0.5 / lam.sum()
    sample = {"X": X, "eigenvalues": lam, "w_star": np.sqrt(energy / lam)}
    gd = literal.sgd(X, np.eye(30), [np.arange(30)] * 40, [lr] * 40)[-1]
    for algo, matrix in ("gd", gd), ("ridge", literal.ridge_matrix(X, 1 / (40 * lr))):
        assert measurements.fixed_design_row(PowerLaw(), 30, algo, 40.0)["risk"] == approx(
            sum(literal.bias_and_variance(matrix, sample))
        )


def test_open_questions_are_reported_without_verdicts(monkeypatch):
    monkeypatch.setattr(open_questions, "_RIVALS_N", 12)
    monkeypatch.setattr(open_questions, "SAMPLED_N", 32)
    monkeypatch.setattr(open_questions, "_OVERSHOOT", (1, 1.9))
    sections = open_questions.sections(measure("open_questions", slice(3, None)))
    assert len(sections) == 3 and not any(section.verdict or "nan" in section.finding for section in sections)
