"""The public certificate: its data, its JSON, its text and its page."""
