"""The dashboard and the offline report."""
