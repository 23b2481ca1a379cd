"""Speed, always as a ratio against a peer in the same run. `python -m benchmarks` runs them all."""
