"""Finds what is wrong with a fleet, and changes nothing.

`installation` settles which dispatcher is meant, `examination` gathers `facts`, and the pure `rules`
turn those into `findings`.
"""
