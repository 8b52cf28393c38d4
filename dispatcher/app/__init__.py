"""Options, and the composition root that turns them into a running dispatcher."""
