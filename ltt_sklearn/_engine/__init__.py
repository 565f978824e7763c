"""From labelled rows to a Result, and from a Result to predictions."""
