"""`status`, `explain` and the dashboard. They only read, with the user's own credentials.

The fields of the views in `jobs` and `workers` are the keys of `-o json` and of the dashboard's
API. A new field goes there, and is shown by `cli/printers/status.py` and the scripts in `page/`.
"""
