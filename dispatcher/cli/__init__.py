"""The `dispatcher` command: flags and printing only.

A new command is a function in `commands/` and a line in `main`. Its work goes in
`dispatcher.tools`, and its tables in `printers/`.
"""
