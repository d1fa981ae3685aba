"""Blinded reader studies: forms, their creation, the readers' pages and the analysis."""
