_target_: torchlin.problems.Exponential
a: 2.0 # λᵢ = a^-i
r: 0.5 # energies ∝ λᵢ^2r
d: auto # n², a number, or inf
signal: 1.0 # the energies λw*² sum to this
noise_var: 1.0 # σ²
