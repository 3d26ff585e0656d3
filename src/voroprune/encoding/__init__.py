"""Turns texts into vectors with a late-interaction model."""
