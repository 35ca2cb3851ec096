"""Operators. They take arguments, call down, log and return a small summary."""
