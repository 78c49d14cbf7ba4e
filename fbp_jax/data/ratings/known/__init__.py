"""Public datasets, read from their folders as downloaded. A new one gets a module, and an entry in `catalogue`."""
