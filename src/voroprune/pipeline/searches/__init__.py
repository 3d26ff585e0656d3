"""Budgets that need trials: a Mean Error, a size on disk, a search quality. Each gives a cut."""
