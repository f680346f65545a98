"""Features: the store, the item cache, streaming features and their encoding."""
