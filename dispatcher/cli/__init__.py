"""The `dispatcher` command, one module a subcommand."""
