_target_: torchlin.algorithms.Ridge
penalty: 1e-3 # the paper's λ; it may be 0 or negative
