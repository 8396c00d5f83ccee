"""Built-ins that Hydra looks for after a user's --config-dir, where a file may have had the name first."""
