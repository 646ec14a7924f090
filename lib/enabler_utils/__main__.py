from enabler_utils.cli import main

main()
