"""`dispatcher adapters`: where each kind is served, and checking and drafting an adapter."""
