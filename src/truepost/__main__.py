from truepost.cli import main

main()
