from agentrt.cli import main

main(prog_name="agentrt")
