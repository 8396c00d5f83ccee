_target_: torchlin.algorithms.OLS
penalty: 0.0 # least squares, of least norm
