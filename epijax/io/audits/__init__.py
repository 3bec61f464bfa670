"""The tables that the audit commands read, and the results that they save."""
