"""Measurements on stained images."""
