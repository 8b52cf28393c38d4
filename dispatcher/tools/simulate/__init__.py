"""Places jobs from files on a fleet that is described or live, and writes nothing."""
