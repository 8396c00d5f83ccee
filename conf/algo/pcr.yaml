_target_: torchlin.algorithms.PCR
components: 10 # the sample's top principal components to keep
