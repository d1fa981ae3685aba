"""The file formats that a pyramid is written in."""
