"""Reads a job's logs on its worker, as the user and never as the dispatcher."""
