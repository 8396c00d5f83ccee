_target_: torchlin.problems.PowerLaw
a: 2.0 # λᵢ = i^-a
r: 0.5 # energies ∝ i^-(1+2ar)
d: auto # n², a number, or inf
signal: 1.0 # the energies λw*² sum to this
noise_var: 1.0 # σ²
