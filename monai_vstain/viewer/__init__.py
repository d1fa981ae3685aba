"""The slide viewer and reader studies."""
