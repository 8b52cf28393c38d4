"""What the scheduler knows of the workers, and what it has assumed on top of that."""
