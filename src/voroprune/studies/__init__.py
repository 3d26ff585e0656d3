"""What many budgets or methods would do to a collection. Nothing here writes one."""
