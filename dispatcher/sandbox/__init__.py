"""A local fleet of real API servers, for the demo, the tests and the benchmarks."""
