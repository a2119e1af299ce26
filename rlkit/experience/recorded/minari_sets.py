"""Reads and writes episodes in Minari's format, through its own library. Nothing is downloaded."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium

from rlkit.core.aliases import PathLike
from rlkit.core.errors import Error, StorageError, import_extra
from rlkit.spaces import EnvSpec, SpaceTree
from rlkit.storage import documents

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def folder_of(name: PathLike) -> Path:
    """An id, such as "lander/scripted-v0", is in Minari's own folder. All else is a path."""
    if isinstance(name, str) and _ID.fullmatch(name) and not Path(name).exists():
        return Path(_minari().storage.get_dataset_path(name))
    return Path(name)


class Episodes:
    """The episodes of a `MinariDataset`, which reads its files only while they are gone through."""

    def __init__(self, data_set: Any) -> None:
        self._set = data_set

    def __iter__(self) -> Iterator[Any]:
        with _reading(self._set.storage.data_path):
            yield from self._set


def open_set(name: PathLike, spec: EnvSpec) -> Episodes:
    """Opens a data set for an agent with the spaces `spec`."""
    return _opened(_data_in(name), spec)


def stated_spaces(name: PathLike) -> tuple[Any, Any] | None:
    data, _ = _data_in(name), _minari()
    from minari.dataset.minari_storage import MinariStorage
    from minari.serialization import deserialize_space

    with _reading(data):
        metadata = MinariStorage.read_raw_metadata(data)
        seen, taken = metadata.get("observation_space"), metadata.get("action_space")
        return (deserialize_space(seen), deserialize_space(taken)) if seen and taken else None


def _data_in(name: PathLike) -> Path:
    folder = folder_of(name)
    for data in (folder / "data", folder):
        if (data / "metadata.json").is_file():
            return data.resolve()
    advice = f" To fetch a public one, run: minari download {name}" * (folder != Path(name))
    raise StorageError(f"{folder} holds no Minari data set and no run's checkpoint.{advice}")


def _opened(data: Path, spec: EnvSpec) -> Episodes:
    """For a space that a set lacks, Minari's own reader runs the env that it names. This does not."""
    minari, spaces, trees = _minari(), [], []
    from minari.dataset._storages import get_minari_storage
    from minari.dataset.minari_storage import MinariStorage
    from minari.serialization import deserialize_space

    with _reading(data):
        metadata = MinariStorage.read_raw_metadata(data)
        for own in (spec.observations.tree, spec.actions.tree):
            if (stated := metadata.get(f"{own.role}_space")) is None:
                boxes = [
                    gymnasium.spaces.Box(x.low, x.high, dtype=x.dtype.type) for x in own.leaves
                ]
                spaces.append(_as_space(own.nest(boxes)))
            else:
                spaces.append(deserialize_space(stated))
            trees.append(own if stated is None else SpaceTree.of(spaces[-1], own.role))
        is_jpeg = bool(metadata.get("jpeg_encoding", True))
        files = get_minari_storage(metadata["data_format"])(data, *spaces, jpeg_encoding=is_jpeg)
        data_set = minari.MinariDataset(files)
    EnvSpec(trees[0], trees[1], None).check_same(spec, "The data set")
    return Episodes(data_set)


def _as_space(nested: Any) -> gymnasium.Space[Any]:
    """Minari decodes by a space's nesting and its images alone, so a Box can stand for any leaf."""
    if isinstance(nested, dict):
        return gymnasium.spaces.Dict({key: _as_space(part) for key, part in nested.items()})
    return gymnasium.spaces.Tuple(map(_as_space, nested)) if isinstance(nested, tuple) else nested


@contextlib.contextmanager
def _reading(data: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Minari, h5py and Pillow have many ways to fail on a damaged file.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise StorageError(f"Minari cannot read the data set in {data}: {cause}") from error


def require_free(name: PathLike) -> None:
    _minari()
    if (folder := folder_of(name)).exists() and (folder.is_file() or any(folder.iterdir())):
        raise StorageError(f"{folder} exists already. Delete it, or choose another name.")


def write_set(name: PathLike, episodes: list[dict[str, Any]], env: Any) -> None:
    """The folder appears only once it is whole. Images are stored without loss."""
    minari, folder = _minari(), folder_of(name)
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    own_id = re.sub(r"[^-\w]", "_", folder.resolve().name) + "-v0"
    names = {
        "dataset_id": os.fspath(name) if folder != Path(name) else own_id,
        "minari_version": minari.__version__,
    }
    with documents.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Minari finds its own files only under an absolute path.
        with tempfile.TemporaryDirectory(dir=folder.resolve(), prefix=".partial-") as scratch:
            spaces = env.observation_space, env.action_space
            data = MinariStorage.new(
                Path(scratch, "data"), *spaces, _spec_of(env), jpeg_encoding=False
            )
            data.update_metadata(names)
            data.update_episodes(EpisodeBuffer(**episode) for episode in episodes)
            Path(scratch, "data").rename(folder / "data")


def _spec_of(env: Any) -> Any:
    """What `recover_environment` needs. Only an env that was made from an id can have it."""
    if isinstance(env, gymnasium.Env) and (spec := env.spec) is not None:
        with contextlib.suppress(TypeError, ValueError):  # It holds what JSON cannot.
            spec.to_json()
            return spec
    return None


def _minari() -> Any:
    import_extra("h5py", "A Minari data set", "minari")
    return import_extra("minari", "A Minari data set", "minari")
