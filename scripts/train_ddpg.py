"""Trains DDPG. It takes the flags of `rlkit train`, and `--help` lists them.

python scripts/train_ddpg.py --env=Pendulum-v1 --steps=20000 --out=runs/ddpg
"""

from absl import app

from rlkit.cli import main as cli


def main(argv: list[str]) -> int:
    return cli.main(["train", "--algo=ddpg", *argv[1:]])


if __name__ == "__main__":
    app.run(main, flags_parser=cli.leave_flags)
