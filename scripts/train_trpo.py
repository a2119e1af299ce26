"""Trains TRPO. It takes the flags of `rlkit train`, and `--help` lists them.

python scripts/train_trpo.py --env=CartPole-v1 --out=runs/trpo
"""

from absl import app

from rlkit.cli import main as cli


def main(argv: list[str]) -> int:
    return cli.main(["train", "--algo=trpo", *argv[1:]])


if __name__ == "__main__":
    app.run(main, flags_parser=cli.leave_flags)
