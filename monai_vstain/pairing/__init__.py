"""From raw slide pairs to a training set."""
