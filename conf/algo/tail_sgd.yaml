defaults:
  - multi_epoch_sgd
  - _self_

_target_: torchlin.algorithms.TailSGD
epochs: 1
schedule: constant
average_last: 0.5
