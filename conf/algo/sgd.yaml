_target_: torchlin.algorithms.SGD
lr: 0.25/trace # the first step, which halves every n/log n rows
block: null # take this many steps at once by a triangular solve, without autograd
