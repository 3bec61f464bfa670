"""Studies that run the model many times."""
