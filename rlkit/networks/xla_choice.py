"""A speed trick: trains with XLA those encoders that are quicker with it.

`scripts/benchmarks/costs_benchmark.py` measures each kind both ways.
"""

import re
from typing import Any

# On a CPU, XLA's convolutions are slow inside a loop. Its random ops ignore the seed.
_UNSUITED = re.compile(r"Conv\d|Pool|Random|TruncatedNormal|Multinomial")


def suits_xla(trace: Any) -> bool:
    """Takes the concrete function of an encoder's forward pass."""
    graph = trace.graph.as_graph_def()
    nested = (node for function in graph.library.function for node in function.node_def)
    return not any(_UNSUITED.search(node.op) for node in (*graph.node, *nested))
