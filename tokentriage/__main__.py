from tokentriage.cli import main

main(prog_name="tokentriage")
