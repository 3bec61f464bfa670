"""Fit the model to adoption data."""
