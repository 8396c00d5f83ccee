"""A run or a study from its start to its end: progress, and in a folder its logs, checkpoints and files."""
