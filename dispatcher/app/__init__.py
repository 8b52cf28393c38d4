"""Options, registries, RBAC, start-up checks, and the composition root of a dispatcher."""
