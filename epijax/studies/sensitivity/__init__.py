"""How results move with the parameters, with evidence for each figure."""
