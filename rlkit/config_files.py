"""Reads settings from TOML files, presets and the `config.json` of a run."""

import codecs
import dataclasses
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from rlkit.config import Config
from rlkit.errors import ConfigError, brief, suggestion

ConfigT = TypeVar("ConfigT", bound=Config)
ConfigLike: TypeAlias = Config | Mapping[str, Any] | str | os.PathLike[str] | None

# What a file may say besides an algorithm's settings. By import, these are arguments.
RUN_KEYS = ("algo", "env", "env_kwargs", "game", "seed", "steps", "iterations", "workers")

_MAX_BYTES = 1 << 20


def resolve_config(
    config_class: type[ConfigT], algo: str, config: ConfigLike, overrides: Mapping[str, Any]
) -> ConfigT:
    """Builds a config: `overrides` beat `config`, which beats the defaults."""
    if isinstance(config, config_class):
        return dataclasses.replace(config, **overrides)
    if config is None or isinstance(config, Mapping):
        return config_class(**{**(config or {}), **overrides})
    if not isinstance(config, str | os.PathLike):
        raise ConfigError(
            f"config must be a {config_class.__name__}, a dict, a file or a preset's name, "
            f"not {brief(config)}."
        )
    values = read_config_file(config)
    if algo_name(values.get("algo", algo)) != algo:
        raise ConfigError(f"{config} is a config for {brief(values['algo'])}, not for {algo!r}.")
    settings = {key: value for key, value in values.items() if key not in RUN_KEYS}
    try:
        return config_class(**{**settings, **overrides})
    except ConfigError as error:
        config_class(**overrides)  # Blames an override, if that is where the fault lies.
        raise ConfigError(f"In {config}: {error}") from None


def algo_name(text: object) -> str:
    """Returns the usual spelling of an algorithm's name: "Deep-CFR" is "deep_cfr"."""
    return str(text).lower().replace("-", "_").replace("deepcfr", "deep_cfr")


def presets() -> dict[str, Path]:
    """Returns the preset files by name. The build copies them from `configs/` into the wheel."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_config_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a `.toml` or `.json` file, or else the preset of that name."""
    path = Path(name)
    if not path.is_file():
        path = presets().get(str(name), path)
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        hint = suggestion(path.stem, presets()) or f" The presets are {', '.join(presets())}."
        raise ConfigError(
            f"Cannot read the config {str(name)!r}: {error.strerror}.{hint}"
        ) from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over 1 MB, so it is not a config. Check the path.")
    is_json = path.suffix.lower() == ".json"
    try:
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        values = json.loads(text, object_pairs_hook=_once_each) if is_json else tomllib.loads(text)
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}."
        ) from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold names and values, not {brief(values)}.")
    return values


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{key!r} is given twice")
        values[key] = value
    return values
