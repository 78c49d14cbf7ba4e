"""A run's folder, and training, evaluating and predicting with it."""
