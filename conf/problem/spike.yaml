_target_: torchlin.problems.Spike
alpha: 0.9 # one eigenvalue n^-alpha, which has all the energy, and d − 1 of 1/d
d: auto # n², or a number
signal: 1.0 # the energies λw*² sum to this
noise_var: 1.0 # σ²
