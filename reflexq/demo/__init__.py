"""The demo's tasks, and a scripted stand-in for its model. Internal."""
