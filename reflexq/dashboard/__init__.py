"""The web dashboard and the offline report. docs/dashboard.md is their manual."""
