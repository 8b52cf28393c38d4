"""What `demo` and `sandbox up` show: a local fleet with a dispatcher at work."""
