_target_: custom_problem.TwoBands
k: 10
noise_var: 1.0
