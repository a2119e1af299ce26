"""TensorFlow, and the `toolkit` as `nn`, imported on first use.

An algorithm's file takes them from here, so that its config can be checked without that wait.
"""

import importlib
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = ["Tensor", "nn", "tf"]

Tensor: TypeAlias = Any  # TensorFlow ships no types.


class _OnFirstUse:
    def __init__(self, module: str, member: str | None = None) -> None:
        self._module, self._member = module, member

    def __getattr__(self, name: str) -> Any:
        module = importlib.import_module(self._module)
        return getattr(getattr(module, self._member) if self._member else module, name)


if TYPE_CHECKING:
    from rlkit.networks import toolkit as nn
    from rlkit.networks.backend import tf
else:
    nn, tf = _OnFirstUse("rlkit.networks.toolkit"), _OnFirstUse("rlkit.networks.backend", "tf")
