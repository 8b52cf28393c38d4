"""A read-only page of the fleet, on loopback. `page/` is served as it is."""
