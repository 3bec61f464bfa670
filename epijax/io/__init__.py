"""Reading study files and tables, and saving results."""
