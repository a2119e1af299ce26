"""The network of Mnih et al. 2015, which is Stable-Baselines3's `NatureCNN`, as an encoder."""

from typing import Any

import keras


def encoder(frames: Any) -> Any:
    """Takes a stack of frames of shape [4, 84, 84]. Use it with `hidden_sizes=[]`."""
    x = keras.layers.Permute((2, 3, 1))(frames)
    for filters, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        x = keras.layers.Conv2D(filters, size, stride, activation="relu")(x)
    return keras.Model(frames, keras.layers.Dense(512, "relu")(keras.layers.Flatten()(x)))
