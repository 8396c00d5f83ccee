defaults:
  - _self_
  - algo: gd
  - problem: spike
  - study: null
  - override hydra/help: torchlin
  - override hydra/job_logging: none

n: 512 # the sample size; 1e3 works too
trials: 8 # independent samples
seed: 0
method: auto # train, exact or predict
device: cpu # or cuda
data:
  mode: auto # dense, streamed or reduced
  design: gaussian # rademacher or uniform
bounds: # the constants that the paper leaves open
  c1: 1.0
  c2: 1.0
  c3: 1.0
  b: 8.0
overlay: {} # bounds of your own: +overlay.my_theorem=module.function
log:
  all_until: 10000 # later steps are logged at geometric intervals
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
export: false # also write each trial's X, y and weights
resume: false # continue what is in `out`

# Hydra writes before a job starts, over whatever is there. torchlin claims the folder itself.
hydra:
  job:
    name: torchlin
    chdir: false
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${absolute:${out}}
    subdir: ${hydra.job.num}
  callbacks:
    sweep:
      _target_: torchlin.cli.sweep.Claim
