"""Runs a function in a process of its own, within limits and cut off from the machine."""
