"""Scores from the model server."""
