from hermes_gw.cli.main import main

main()
