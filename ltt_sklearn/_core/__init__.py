"""The plain data that the stages hand on."""
