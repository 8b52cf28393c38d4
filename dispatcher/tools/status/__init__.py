"""The fleet as a person sees it, with their own credentials. Nothing here writes."""
