"""What every other package shares: the dataset, outputs, errors, atomic writes and progress."""
