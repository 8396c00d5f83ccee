_target_: torchlin.studies.scaling.Scaling
compute: [1000, 10000, 100000] # the budgets of features × n × epochs; method=predict reaches far larger ones
algos: [sgd] # names from algo/: the SGD family, linear_update, or torch and its presets
tune: best # each algorithm's first knob, or free: all its knobs
tune_trials: null # further trials, used only to tune; by default half of trials
set: {} # fix a key: +study.set.sgd.lr=0.1
grid: {} # tune these keys: '+study.grid.multi_epoch_sgd.epochs=[1,4]'
jobs: 1 # processes to spread over, with the joblib extra
