"""The manager and its workers: connections, caches, health, and the routes between them."""
