"""The one training loop, the stages that run through it, and what they leave on disk."""
