"""Expressions in CEL over a job, with limits on their cost.

The library bounds iterations, but neither time nor memory, and a job's owner chooses the input.
So it runs in a child process, which the kernel stops at those limits. The process starts with the
first expression: a dispatcher that has none never loads the library.
"""
