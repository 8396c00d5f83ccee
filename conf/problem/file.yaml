_target_: torchlin.problems.File
path: ??? # a table: eigenvalue, weight or energy (of one coordinate), and optionally multiplicity
noise_var: 1.0 # σ²
r: null # for a table of eigenvalues alone: the energies are ∝ λ^2r,
signal: 1.0 # and sum to this
