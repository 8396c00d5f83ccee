"""A run in its folder: logs, checkpoints and files, around the runner."""
