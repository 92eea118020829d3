"""The executable's main script."""

from hermes_gw.cli.main import main

main()
