_target_: torchlin.studies.collect.Collect
path: ??? # the folder of a sweep, or any folder with runs under it
