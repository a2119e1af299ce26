"""Trains TD3. It takes the flags of `rlkit train`, and `--help` lists them.

python scripts/train_td3.py --env=Pendulum-v1 --steps=20000 --out=runs/td3
"""

from absl import app

from rlkit.cli import main as cli


def main(argv: list[str]) -> int:
    return cli.main(["train", "--algo=td3", *argv[1:]])


if __name__ == "__main__":
    app.run(main, flags_parser=cli.leave_flags)
