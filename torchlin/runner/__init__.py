"""Evaluating: an algorithm, a problem and n to risk, for runs and studies alike."""
