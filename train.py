"""Train one cell or a sweep. See `python train.py --help`."""

from trunclab.cli.train import main

if __name__ == "__main__":
    main()
