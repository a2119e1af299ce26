"""Makes absl flags from dataclass fields, so that a setting is declared once."""

import contextlib
import dataclasses
import json
import textwrap
import typing
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from rlkit.cli.terminal import say
from rlkit.config import checked, rule_of, without_none
from rlkit.errors import ConfigError, brief, suggestion

Field = dataclasses.Field[Any]


def wants_help(arguments: Sequence[str]) -> bool:
    return any(argument in ("-h", "--help", "--helpfull", "--helpshort") for argument in arguments)


def parse(
    arguments: Sequence[str], fields: Iterable[Field], *, known_only: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Returns the checked value of each flag that was given, and the other arguments."""
    by_name = {field.name: field for field in fields}
    values = flags.FlagValues()
    for name, field in by_name.items():
        define = flags.DEFINE_bool if field.type is bool else flags.DEFINE_string
        define(name, None, rule_of(field).help, flag_values=values)
    try:
        rest = values(["rlkit", *arguments], known_only=known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", (f"--{name}" for name in by_name))
        raise ConfigError(
            f"There is no flag --{error.flagname} here.{hint or ' See --help.'}"
        ) from None
    except flags.Error as error:
        raise ConfigError(" ".join(str(error).split())) from None
    given = {
        name: checked(
            f"--{name}", _from_text(values[name].value, field), field.type, rule_of(field)
        )
        for name, field in by_name.items()
        if values[name].present
    }
    return given, rest


class HelpShown(Exception):
    """The command has nothing more to do."""


def read(
    arguments: Sequence[str], flags_class: Any, usage: str
) -> tuple[dict[str, Any], list[str]]:
    """Parses a command's arguments, or answers --help."""
    if wants_help(arguments):
        say_flags(f"Usage: {usage}", dataclasses.fields(flags_class))
        raise HelpShown
    return parse(arguments, dataclasses.fields(flags_class))


def read_with_run(
    arguments: Sequence[str], flags_class: Any, usage: str
) -> tuple[dict[str, Any], str]:
    """The same for a command that takes one run folder."""
    given, rest = read(arguments, flags_class, usage)
    if len(rest) != 1:
        raise ConfigError(f"Give one run folder, not {len(rest)}. Usage: {usage}")
    return given, rest[0]


def no_positionals(rest: Sequence[str]) -> None:
    if rest:
        raise ConfigError(f"Unexpected argument {brief(rest[0])}. Write flags as --name=value.")


def say_flags(heading: str, fields: Iterable[Field]) -> None:
    say(f"{heading}\n")
    for field in fields:
        say(f"  --{field.name}={as_text(field.default)}")
        say(
            textwrap.fill(description(field), 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        )
    say()


def description(field: Field) -> str:
    rule = rule_of(field)
    valid = rule.valid_values()
    return f"{rule.help} {valid[0].upper()}{valid[1:]}." if valid else rule.help


def as_text(value: Any) -> str:
    """Spells a default as a flag takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "[]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _from_text(text: Any, field: Field) -> Any:
    """Reads a flag as its field's type. What cannot be read stays text, for `checked` to refuse."""
    kind, _ = without_none(field.type)
    if not isinstance(text, str) or kind is str or text.lower() == "none":
        return text
    if typing.get_origin(kind) is tuple:
        return [_number(item) for item in text.strip("[]() ").split(",") if item.strip()]
    if typing.get_origin(kind) is dict:
        try:
            return json.loads(text)
        except ValueError as error:
            raise ConfigError(
                f"--{field.name} must be JSON, such as '{{\"x\": 1}}', but {brief(text)} is not: {error}."
            ) from None
    return _number(text)


def _number(text: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
