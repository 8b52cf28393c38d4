"""The configuration's models and its loader."""
