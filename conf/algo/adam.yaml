defaults:
  - torch
  - _self_

optimizer:
  _target_: torch.optim.Adam
  lr: 0.01
