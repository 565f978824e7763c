"""Validation, containers, parallel work, saving and random streams."""
