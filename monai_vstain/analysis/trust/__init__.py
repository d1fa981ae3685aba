"""Where a model's result can be trusted: signals, their calibration, causes and the map."""
