"""The selector with a ``delta``: its own settings, put to Learn then Test."""
