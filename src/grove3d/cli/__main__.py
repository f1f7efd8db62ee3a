from grove3d.cli import main

main()
