defaults:
  - multi_epoch_sgd
  - _self_

schedule: custom_sgd.inverse_root
order: custom_sgd.flip_flop
