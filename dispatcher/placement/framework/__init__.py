"""The plugin interface, and running a profile's plugins: kube-scheduler's framework."""
