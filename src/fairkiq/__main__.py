from fairkiq.cli.main import main

main(prog_name="fairkiq")
