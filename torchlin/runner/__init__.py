"""One problem, one algorithm and one method, to curves."""
