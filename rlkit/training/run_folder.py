"""The files of a run: its settings, package versions and metrics."""

import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlkit import storage
from rlkit.errors import StorageError
from rlkit.storage import State
from rlkit.version import __version__

CONFIG, VERSIONS, METRICS = "config.json", "versions.json", "metrics.jsonl"
POLICY, CHECKPOINT = "policy", "checkpoint"

_PACKAGES = ("tensorflow", "keras", "numpy", "gymnasium", "absl-py", "open_spiel", "mujoco")


def holds_run(path: Path) -> bool:
    return (path / CONFIG).exists() or (path / METRICS).exists()


def refuse_to_overwrite(path: Path) -> None:
    if holds_run(path):
        raise StorageError(
            f"{path} already holds a run, which is never overwritten. "
            "Choose another folder, or continue that run with `rlkit resume`."
        )


def read_settings(path: Path) -> State:
    """Returns what `config.json` says, or nothing for a folder that is not a run."""
    if not (path / CONFIG).is_file():
        return {}
    with storage.reading(path / CONFIG):
        return dict(json.loads((path / CONFIG).read_bytes()))


class RunFolder:
    """Writes nothing until the first iteration has ended, so a failed start leaves no run."""

    def __init__(self, path: Path, settings: State, continues_from: int | None) -> None:
        """`continues_from` is the agent's iteration, if `path` is its own run already."""
        self.path = path.resolve()
        self._settings, self._continues_from = settings, continues_from
        self._is_begun = False
        self._check_is_free()
        with storage.writing(path):
            path.mkdir(parents=True, exist_ok=True)

    def append(self, metrics: Mapping[str, float]) -> None:
        with storage.writing(self.path):
            if not self._is_begun:
                self._begin()
            with (self.path / METRICS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(metrics) + "\n")

    def _check_is_free(self) -> None:
        if self._continues_from is None:
            refuse_to_overwrite(self.path)
            if any((self.path / name).exists() for name in (POLICY, CHECKPOINT)):
                raise StorageError(
                    f"{self.path} already holds a saved agent. Choose another folder."
                )

    def _begin(self) -> None:
        self._check_is_free()
        self._write_json(CONFIG, self._settings)
        if self._continues_from is None:
            self._write_json(VERSIONS, _versions())
        else:
            self._drop_rows_after(self._continues_from)
        self._is_begun = True

    def _drop_rows_after(self, iteration: int) -> None:
        """Rows past the checkpoint are about to be written again, and the last may be torn."""
        with (self.path / METRICS).open("a+b") as file, storage.reading(self.path / METRICS):
            file.seek(0)
            kept = 0
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)["iteration"] > iteration:
                    break
                kept += len(line)
            file.truncate(kept)

    def _write_json(self, name: str, content: Any) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        partial.replace(self.path / name)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "rlkit": __version__}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions
