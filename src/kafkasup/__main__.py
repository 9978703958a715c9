from kafkasup.supervisor.cli import main

main()
