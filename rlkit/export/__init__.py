"""Writes policies for runtimes that have no rlkit. Importing this package alone loads nothing."""

# Each format, with the endings of its files. A SavedModel is a folder.
SUFFIXES = {"savedmodel": (), "onnx": (".onnx",), "litert": (".tflite", ".litert")}
