"""XLA's options for small networks on a CPU. TensorFlow takes them only from the environment."""

import contextlib
import os
from collections.abc import Iterator

FLAGS = (
    "--xla_cpu_prefer_vector_width=512 "  # Where the processor has it.
    # To hand a small operation to another thread takes longer than to run it.
    "--xla_cpu_enable_concurrency_optimized_scheduler=false"
)
# XLA ends the process at a flag that it does not know.
_KNOWN_TO = "2.19.", "2.20.", "2.21.", "2.22."


@contextlib.contextmanager
def compiler_flags(tensorflow_version: str) -> Iterator[None]:
    """XLA reads its flags once, at its first use. Any that the user has set stand in their place."""
    if is_free := "XLA_FLAGS" not in os.environ and tensorflow_version.startswith(_KNOWN_TO):
        os.environ["XLA_FLAGS"] = FLAGS
    try:
        yield
    finally:
        if is_free:
            os.environ.pop("XLA_FLAGS", None)
