"""The parts of the fault benchmark. benchmarks/faults.py puts them together."""
