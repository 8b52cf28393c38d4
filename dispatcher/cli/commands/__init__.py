"""Each command's flags, in a module named for the tool that does its work.

`--help` and shell completion import all of these modules. So a command imports its tool, and
anything else that is slow to load, inside its function.
"""
