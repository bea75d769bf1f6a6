"""Reads users' files: bytes to text, text to rows (`files`), and rows to tasks (`tasks`)."""
