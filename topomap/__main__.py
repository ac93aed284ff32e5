from topomap.cli.main import main

main()
