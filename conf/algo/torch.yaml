_target_: torchlin.algorithms.Torch
optimizer: # add its arguments as in ++algo.optimizer.lr=0.01
  _target_: torch.optim.SGD
  _partial_: true
scheduler: null # such as ++algo.scheduler._target_=torch.optim.lr_scheduler.ExponentialLR ++algo.scheduler.gamma=0.99
epochs: 100
batch_size: n # a number, or a multiple of n
order: fixed # reshuffle, replacement, or your module.function
needs: literal # span declares that the optimizer commutes with rotations
create_graph: false # true for an optimizer that needs second derivatives
