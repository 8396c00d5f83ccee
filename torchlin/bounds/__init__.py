"""The paper's seven bounds and its follow-up's two, as one function for each."""

from torchlin.bounds.gd import gd_lower, gd_lower_tight, gd_upper_ridge_type, gd_upper_sgd_type, gd_upper_tight
from torchlin.bounds.ridge import ridge_lower, ridge_upper
from torchlin.bounds.sgd import sgd_lower, sgd_upper

OF_GD = gd_upper_ridge_type, gd_lower, gd_upper_sgd_type, gd_upper_tight, gd_lower_tight
OF_RIDGE = ridge_upper, ridge_lower
OF_SGD = sgd_upper, sgd_lower
NAMES = tuple(bound.__name__ for bound in (*OF_GD, *OF_RIDGE, *OF_SGD))
SIDES = {
    **{b.__name__: "upper" for b in (gd_upper_ridge_type, gd_upper_sgd_type, gd_upper_tight, ridge_upper, sgd_upper)},
    **{b.__name__: "lower" for b in (gd_lower, gd_lower_tight, ridge_lower, sgd_lower)},
}
