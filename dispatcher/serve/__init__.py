"""What the dispatcher serves over HTTP."""
