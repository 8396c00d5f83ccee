_target_: torchlin.algorithms.SGD
lr: 0.25/trace # the first step, which halves every n/log n rows
log_base: 2 # or e: of the log n in that schedule
block: null # take this many steps at once by a triangular solve, without autograd
