"""The baselines and the ablation that the paper compares its method with."""
