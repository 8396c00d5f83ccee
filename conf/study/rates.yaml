_target_: torchlin.studies.rates.Rates
n: [64, 128, 256, 512]
tune: best # each algorithm's first knob; free: all its knobs; or paper: the settings of Corollaries 5.2 to 5.4
algos: [gd, ridge, sgd] # names from algo/, your own too; LABEL:NAME gives one a label
select: oracle # by the true risk; or each trial by its own data: holdout, cv, gcv or discrepancy; or a rule for each: {gd:cv,ridge:gcv}
tune_trials: null # further trials, used only to tune; by default half of trials
set: {} # fix a key: +study.set.gd.lr=0.1
grid: {} # tune these keys: '+study.grid.ridge.penalty=[0.01,0.1]' or '+study.grid.sgd.lr={low:0.01,high:1/trace}'
jobs: 1 # processes to spread over, with the joblib extra
