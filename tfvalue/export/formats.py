"""The formats, and which one a target asks for."""

from pathlib import Path
from typing import NamedTuple

from tfvalue.errors import UsageError, suggestion


class Format(NamedTuple):
    name: str
    suffix: str  # a folder has none
    writer: str  # named, not imported, so that the command knows the formats without TensorFlow


SAVED_MODEL = Format("savedmodel", "", "tfvalue.export.folders:SavedModel")
KERAS = Format("keras", ".keras", "tfvalue.export.files:KerasFile")
LITERT = Format("litert", ".tflite", "tfvalue.export.files:LiteRT")
ONNX = Format("onnx", ".onnx", "tfvalue.export.files:Onnx")
TF_AGENTS = Format("tf-agents", "", "tfvalue.export.folders:SavedPolicy")
FORMATS = {each.name: each for each in (SAVED_MODEL, KERAS, LITERT, ONNX, TF_AGENTS)}


def choose_format(target: Path, name: str | None) -> Format:
    by_suffix = {each.suffix: each for each in FORMATS.values() if each.suffix}
    implied = by_suffix.get(target.suffix.lower())
    if name is None:
        if target.suffix.lower() in (".h5", ".hdf5"):
            raise UsageError("Policies are not exported as HDF5. End the name in .keras instead.")
        return implied or SAVED_MODEL
    if name not in FORMATS:
        hint = suggestion(name, FORMATS) or f" Choose from {', '.join(FORMATS)}."
        raise UsageError(f"Unknown format {name!r}.{hint}")
    if FORMATS[name] is KERAS and target.suffix != KERAS.suffix:
        raise UsageError(f"Keras only reads files that end in .keras. Export to {target}.keras.")
    if implied not in (None, FORMATS[name]):
        raise UsageError(f"{target} is named like another format than {name}. Change either one.")
    return FORMATS[name]
