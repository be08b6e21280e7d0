"""`python -m seshmagic`."""

from seshmagic.cli.main import main

main()
