"""Stands in for the scheduler and the kubelet. No container runs, and nothing runs on the host.

Each cluster has one Node. Every ungated Pod of the default scheduler is bound to it, and then
pretends to do what its annotations say. Those may change at any time. Pods of other schedulers and
other Nodes are left alone.
"""
