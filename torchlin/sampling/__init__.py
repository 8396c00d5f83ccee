"""A plan and a sample to the risk of each trial, in torch: method=train and method=exact."""
