_target_: torchlin.problems.Polylog
a: 2.0 # λᵢ = 1/(i log^a(i + 1))
b: 2.0 # energies ∝ i^-b
d: auto # n², a number, or inf
signal: 1.0 # the energies λw*² sum to this
noise_var: 1.0 # σ²
