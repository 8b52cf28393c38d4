"""What each team's jobs have used and cost: counters, and a log line for each attempt that ends."""

from dispatcher.controllers.accounting.controller import Accounting

__all__ = ["Accounting"]
