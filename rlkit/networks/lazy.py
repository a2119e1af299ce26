"""TensorFlow, and the `toolkit` as `nn`, imported on first use.

An algorithm's file takes them from here, so that its config can be checked without that wait.
"""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = ["Tensor", "nn", "tf"]

Tensor: TypeAlias = Any  # TensorFlow ships no types.


class _OnFirstUse:
    def __init__(self, name: str) -> None:
        self._resolved = functools.cache(functools.partial(pkgutil.resolve_name, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._resolved(), name)


if TYPE_CHECKING:
    from rlkit.networks import toolkit as nn
    from rlkit.networks.backend import tf
else:
    nn, tf = _OnFirstUse("rlkit.networks.toolkit:"), _OnFirstUse("rlkit.networks.backend:tf")
