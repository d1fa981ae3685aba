"""E-CUT and its baselines: staining learned without pairs."""
