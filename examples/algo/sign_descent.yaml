defaults:
  - torch
  - _self_

optimizer:
  _target_: custom_optimizer.SignDescent
  lr: 0.01
