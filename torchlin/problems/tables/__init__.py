"""A user's table, in three steps: `layout` finds its header, `reading` calls pandas, and `validation` checks its cells.

What could be read in two ways is refused, with its cause.
"""
