"""Databases that a feed can be applied to."""
