_target_: torchlin.algorithms.GD
lr: 0.5/trace # the step η: a number, or a multiple of 1/trace or 1/gram
steps: 8n # a number, or a multiple of n
