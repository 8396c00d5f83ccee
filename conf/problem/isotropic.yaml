_target_: torchlin.problems.Isotropic
d: 100 # a number, or auto for n²
signal: 1.0 # the energies λw*² sum to this
noise_var: 1.0 # σ²
