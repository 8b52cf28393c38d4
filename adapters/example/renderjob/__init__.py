"""RenderJob: a made-up job CRD, its operator, and its adapter for the dispatcher."""
