"""Loading and framing photos, and finding their copies."""
