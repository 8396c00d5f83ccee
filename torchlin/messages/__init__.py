"""What torchlin tells people while it works: warnings, progress, and numbers as text."""
