defaults:
  - torch
  - _self_

optimizer:
  lr: 0.5/trace
  momentum: 0.9
needs: span
