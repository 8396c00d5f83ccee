_target_: torchlin.studies.paper.Paper
claims: all # or a list such as [theorem_4_2, figure_1]
jobs: 1 # processes to spread over, with the joblib extra
