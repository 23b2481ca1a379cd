"""Linear attention, and the short causal convolutions that go with it."""
