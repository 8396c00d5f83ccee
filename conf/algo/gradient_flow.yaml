_target_: torchlin.algorithms.GradientFlow
time: 100.0 # GD's ηt as η → 0
