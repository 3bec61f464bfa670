"""Whom to pay, seed, repair or introduce within limits on money, and feedback under a budget."""
