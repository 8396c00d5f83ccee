"""The keys and their checks, and the way between a config and the objects that it names."""
