"""Views of Kueue's objects, and how their status is written."""
