"""Finds what is wrong with a fleet, and changes nothing.

`run` finds the installation to check, `collect` reads `facts` from the clusters, and the pure
`rules` turn those into `findings`.
"""
