"""Trains Deep CFR. It takes the flags of `rlkit train`, and `--help` lists them.

python scripts/train_deep_cfr.py --game=kuhn_poker --out=runs/deep_cfr
"""

from absl import app

from rlkit.cli import main as cli


def main(argv: list[str]) -> int:
    return cli.main(["train", "--algo=deep_cfr", *argv[1:]])


if __name__ == "__main__":
    app.run(main, flags_parser=cli.leave_flags)
