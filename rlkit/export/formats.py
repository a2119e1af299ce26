"""Writes a graph in each format, and opens the result in that format's runtime."""

import contextlib
import dataclasses
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.errors import Error, ExportError, import_extra
from rlkit.core.native_log import native_log_held_back
from rlkit.export.graph import Graph
from rlkit.networks.backend import tf

Runner: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]

_ONNX_DOUBLE = 11  # onnx.TensorProto.DOUBLE
_NATIVE_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


@dataclasses.dataclass(frozen=True)
class Target:
    """What the runtime that will open the file can take."""

    format: str
    opset: int
    float32: bool

    def refuse_float64(self, tensors: Iterable[str]) -> None:
        """Takes the names of the file's float64 tensors, which only an encoder can have made."""
        if self.float32 and (name := next(iter(tensors), None)) is not None:
            raise ExportError(
                f"The file cannot be float32 throughout, as the encoder computes {name!r} in "
                "float64. Change the encoder, or export without float32."
            )


def write_savedmodel(graph: Graph, path: Path, target: Target) -> Runner:
    module = tf.Module()
    module.serve = tf.function(lambda **tensors: graph.in_tensorflow(tensors), autograph=False)
    signature = module.serve.get_concrete_function(**graph.signature())
    target.refuse_float64(_float64_in_tensorflow(signature))
    tf.saved_model.save(module, str(path), signatures=signature)
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = loaded.signatures["serving_default"](**inputs)
        return {name: value.numpy() for name, value in outputs.items()}

    return run


def _float64_in_tensorflow(function: Any) -> Iterator[str]:
    definition = function.graph.as_graph_def()
    inner = (node for called in definition.library.function for node in called.node_def)
    for node in (*definition.node, *inner):
        if any(value.type == tf.float64.as_datatype_enum for value in node.attr.values()):
            yield node.name


def write_onnx(graph: Graph, path: Path, target: Target) -> Runner:
    tf2onnx, runtime = (import_extra(name, "ONNX", "onnx") for name in ("tf2onnx", "onnxruntime"))
    function = tf.function(
        lambda *tensors: graph.in_tensorflow(dict(zip(graph.inputs, tensors, strict=True))),
        autograph=False,
    )
    signature = list(graph.signature().values())
    model, _ = tf2onnx.convert.from_function(
        function, signature, target.opset, custom_op_handlers={"Erfc": (_erfc_from_erf, [])}
    )
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    target.refuse_float64(_float64_in_onnx(model.graph))
    # tf2onnx also declares ai.onnx.ml, which nothing here uses and small runtimes lack.
    domains = {"", *(node.domain for node in model.graph.node)}
    for unused in [entry for entry in model.opset_import if entry.domain not in domains]:
        model.opset_import.remove(unused)
    path.write_bytes(model.SerializeToString())
    session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = list(graph.outputs)
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def _float64_in_onnx(graph: Any) -> Iterator[str]:
    """With no float64 input, a float64 tensor can only start as a constant or from a cast."""
    yield from (tensor.name for tensor in graph.initializer if tensor.data_type == _ONNX_DOUBLE)
    for node in graph.node:
        for attribute in node.attribute:
            named = attribute.i if attribute.name in ("to", "dtype") else attribute.t.data_type
            if named == _ONNX_DOUBLE:
                yield node.name
            if attribute.HasField("g"):  # The body of a loop or a branch.
                yield from _float64_in_onnx(attribute.g)


def _erfc_from_erf(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """Keras's GELU uses an op that tf2onnx lacks."""
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def write_litert(graph: Graph, path: Path, target: Target) -> Runner:
    interpreter = _litert_interpreter()
    with tempfile.TemporaryDirectory() as folder:
        # Only from a SavedModel does a file get named signatures.
        write_savedmodel(graph, Path(folder), target)
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
    runner = interpreter(str(path)).get_signature_runner()
    return lambda inputs: runner(**inputs)


def _litert_interpreter() -> Any:
    """LiteRT's own. TensorFlow's deprecated copy stands in for it while there is one."""
    try:
        return import_extra("ai_edge_litert.interpreter", "LiteRT", "litert").Interpreter
    except Error:
        if not hasattr(tf.lite, "Interpreter"):
            raise
        return tf.lite.Interpreter


WRITERS = {"savedmodel": write_savedmodel, "onnx": write_onnx, "litert": write_litert}


@contextlib.contextmanager
def quiet_converters() -> Iterator[None]:
    """Silences the converters' logs, warnings and prints, and undoes their changes to the process."""
    level, handlers = logging.root.manager.disable, logging.root.handlers[:]
    absl_level = logging.getLogger("absl").level
    native_level = os.environ.get(_NATIVE_LEVEL)
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            native_log_held_back(shown_on_error=False),
        ):
            yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers  # absl's first message adds one if there is none.
        logging.getLogger("absl").setLevel(absl_level)  # Older LiteRT converters change it.
        os.environ.pop(_NATIVE_LEVEL, None)  # tf2onnx sets it, which child processes would inherit.
        if native_level is not None:
            os.environ[_NATIVE_LEVEL] = native_level
