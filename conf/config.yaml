defaults:
  - torchlin_keys
  - _self_
  - algo: gd
  - problem: spike
  - study: null
  - override hydra/help: torchlin
  - override hydra/job_logging: none

# The other top-level keys, such as n, trials and data.mode, are declared in torchlin/settings/keys.py. --help lists them.
out: outputs/${what_runs:}_${now:%Y-%m-%d_%H-%M-%S_%f}
resume: false # continue what is in `out`

# Hydra writes before a job starts, over whatever is there. torchlin claims the folder itself.
hydra:
  job:
    name: torchlin
    chdir: false
  hydra_logging:
    loggers:
      matplotlib:
        level: ERROR # or else its first use tells of building its cache of fonts
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${absolute:${out}}
    subdir: ${hydra.job.num}
  callbacks:
    sweep:
      _target_: torchlin.cli.sweep.Claim
