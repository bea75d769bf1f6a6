"""Runs Redis, Chroma, workers and the local model on this machine. Internal."""
