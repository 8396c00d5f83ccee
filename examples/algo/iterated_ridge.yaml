_target_: torchlin.algorithms.SpectralFilter
gain: custom_filter.iterated_ridge
penalty: 0.1
