"""Lessons: embedding, the Chroma index and recall. Internal."""
