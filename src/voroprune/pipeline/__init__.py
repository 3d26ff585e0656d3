"""The steps of `shrink`, a file for each. `shrink.py` runs them in order, so start there."""
