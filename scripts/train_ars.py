"""Trains ARS. It takes the flags of `rlkit train`, and `--help` lists them.

python scripts/train_ars.py --env=CartPole-v1 --out=runs/ars
"""

from absl import app

from rlkit.cli import main as cli


def main(argv: list[str]) -> int:
    return cli.main(["train", "--algo=ars", *argv[1:]])


if __name__ == "__main__":
    app.run(main, flags_parser=cli.leave_flags)
