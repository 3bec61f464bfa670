"""Gradient descent on parameters, judged on the exact model."""
