"""Bridges to encoder libraries. Each needs its extra."""
