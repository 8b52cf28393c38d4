"""Which job is placed when, and what is promised to it meanwhile. `Scheduler` is the way in."""
