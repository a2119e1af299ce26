"""Hands images to TensorFlow without a copy."""

from typing import Any

import numpy as np

from rlkit.core.numerics import ALIGNMENT
from rlkit.core.storage import Array
from rlkit.networks.backend import tf


def as_tensor(array: Array) -> Any:
    """The tensor shares the memory of bytes from `aligned_empty`, which must then stay as they are."""
    if _can_share(array):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def with_shared_images(argument: Any) -> Any:
    """Does that for the images of a batch, and leaves any other argument of a train step alone."""
    if type(argument) is not dict:
        return argument
    return {name: as_tensor(x) if _can_share(x) else x for name, x in argument.items()}


def _can_share(array: Any) -> bool:
    if not (isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.size):
        return False
    return array.flags.carray and not array.ctypes.data % ALIGNMENT
