"""`python -m seshmagic`."""

from seshmagic.cli.main import main

# The hub's worker processes run this file again, under another name.
if __name__ == "__main__":
    main()
