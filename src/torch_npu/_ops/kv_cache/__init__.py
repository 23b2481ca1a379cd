"""Writing keys and values to a cache, and reading them back."""
