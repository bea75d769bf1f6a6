"""Tasks from files as people have them."""
