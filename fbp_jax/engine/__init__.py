"""What trains any network: devices, the feed, the one loop, checkpoints and frozen features."""
