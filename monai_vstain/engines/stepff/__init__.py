"""StepFF: classifying tissue."""
