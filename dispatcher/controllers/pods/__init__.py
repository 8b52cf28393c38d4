"""Shows on the manager what the Pods on the workers are doing."""
