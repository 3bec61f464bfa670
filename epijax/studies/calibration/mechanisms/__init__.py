"""What a fit needs to know of each mechanism: its numbers, its model, and its chances."""
