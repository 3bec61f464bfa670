"""Networks in every file format, read to one form."""
