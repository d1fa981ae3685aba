"""Finding and measuring nuclei."""
