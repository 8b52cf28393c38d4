"""What to do about one Workload, as a pure function of what the caches show.

Caches may be stale and the process may die between any two actions. So a plan writes each object
at most once, each write is conditional on what was seen, and whatever depends on another object is
preceded by a confirming read. The write itself triggers the next decision.
"""
