"""One module per file format: text or bytes to and from plain objects."""
