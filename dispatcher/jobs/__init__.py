"""What the dispatcher needs to know about a kind of job."""
