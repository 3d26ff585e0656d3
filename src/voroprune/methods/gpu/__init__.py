"""The methods that can run on a GPU. They take their settings from the CPU classes."""
