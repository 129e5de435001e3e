from ryu_dcbns.cli import main

if __name__ == "__main__":
    main()
