"""`dispatcher demo` and `sandbox up`: a local fleet with a running dispatcher."""
