"""RegiStain: staining learned from roughly aligned pairs."""
