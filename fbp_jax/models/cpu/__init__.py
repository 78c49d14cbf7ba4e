"""Forms of the heavy operations that XLA runs quickly on a CPU."""
