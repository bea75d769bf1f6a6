"""Batches of language-model tasks that learn from their own failures."""
