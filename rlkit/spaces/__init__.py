"""All flattening, validation and decoding of observations and actions.

No other module knows Gymnasium's space classes.
"""

from rlkit.spaces.actions import ActionLayout
from rlkit.spaces.interface import Interface
from rlkit.spaces.observations import ObservationLayout
from rlkit.spaces.tree import Leaf, SpaceTree

__all__ = ["ActionLayout", "Interface", "Leaf", "ObservationLayout", "SpaceTree"]
