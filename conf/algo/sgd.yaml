_target_: torchlin.algorithms.SGD
lr: 0.25/trace # the first step, which halves every n/log n rows
log_base: e # or 2: of the log n in that schedule
block: null # take this many steps at once by a triangular solve, without autograd
