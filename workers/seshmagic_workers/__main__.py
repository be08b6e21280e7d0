from seshmagic_workers.main import main

main()
