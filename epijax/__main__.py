"""`python -m epijax`."""

from epijax.cli import main

if __name__ == "__main__":
    main()
