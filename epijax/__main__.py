"""`python -m epijax`."""

from epijax.cli import app

if __name__ == "__main__":
    app(prog_name="epijax")
