"""`dispatcher estimator`: it watches one worker, and estimates how many more pods fit on its nodes.

`watcher` keeps a `snapshot` of the nodes current. `service` answers each request from a fork of it,
by `packing`. `listener` speaks gRPC, and `run` puts these together.
"""
