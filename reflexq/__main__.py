from reflexq.cli import main

main()
