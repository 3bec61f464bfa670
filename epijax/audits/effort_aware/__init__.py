"""Effort-aware fairness."""
