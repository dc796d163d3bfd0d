from graphlang.cli import main

main(prog_name="graphlang")
