_target_: torchlin.algorithms.PCR
components: 10 # the sample's top principal components to keep
threshold: null # or instead, keep the eigenvalues of XXᵀ/n above this
