"""The control loops, one root kind each."""
