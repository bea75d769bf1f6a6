"""The contenders of throughput.py, one to a module, and the work and endpoint that they share."""
