"""One survey of a slide: its value range, its kind, and what each cell of it shows."""
