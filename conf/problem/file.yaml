_target_: torchlin.problems.File
path: ??? # a table: eigenvalue, weight or energy (of one coordinate), and optionally multiplicity
noise_var: 1.0 # σ²
