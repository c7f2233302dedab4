from crgnn.cli import main

main()
