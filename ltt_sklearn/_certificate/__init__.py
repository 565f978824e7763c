"""The certificate: its data and JSON, how it is built, all its wording, and how it is applied."""
