"""A first study file, proposed from what the data files hold."""
