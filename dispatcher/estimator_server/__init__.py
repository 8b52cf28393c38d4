"""Our own estimator: it watches one worker, and packs pods onto its nodes.

`worker` keeps a `snapshot` in step with the watches. `service` answers each request from a `fork`
of it, which `sets` packs when there are several components. `listener` speaks gRPC.
"""
