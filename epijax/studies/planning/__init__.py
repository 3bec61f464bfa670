"""Whom to pay, seed or believe, under a budget or for a target."""
