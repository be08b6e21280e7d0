from seshmagic_workers.main import main

# The hub's worker processes run this file again, under another name.
if __name__ == "__main__":
    main()
