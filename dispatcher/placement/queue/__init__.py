"""The jobs that wait: their cycles, their nominees, and what wakes them."""
