_target_: torchlin.algorithms.Ridge
penalty: 0.001 # the paper's λ; it may be 0 or negative
