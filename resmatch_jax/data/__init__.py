"""Image I/O: the `Image` type, readers and writers."""
