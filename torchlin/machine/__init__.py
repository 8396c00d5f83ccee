"""What the computer supplies: memory, random numbers and threads."""
