"""Reads a job's logs, on the manager or on its worker, as the user and never as the dispatcher."""
