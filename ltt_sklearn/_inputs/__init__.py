"""Wrapping a model, and reading its outputs and the user's labels."""
