"""Runs a step over the shards of a collection, on threads or on Ray, with checkpoints."""
