_target_: torchlin.problems.Data
path: ??? # a CSV file with a header, or an .npz file with X and y
target: target # the CSV file's column of labels
standardize: true # centre and scale the columns, drop constant ones, and centre y
kernel: linear # or rbf, which is exp(−γ‖x − x′‖²)
gamma: null # γ; by default 1 over the number of columns
