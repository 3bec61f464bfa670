"""Learning representational disparities."""
