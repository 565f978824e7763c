"""Choosing which rows to label."""
