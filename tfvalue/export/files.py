"""The formats of one file each: Keras, LiteRT and ONNX."""

import importlib
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfvalue.errors import ExportError
from tfvalue.export.folders import save_signatures
from tfvalue.export.interface import Arrays, Interface, Signatures, Writer
from tfvalue.export.replacing import NOTE

ONNX_OPSET = 17
ONNX_PACKAGES = "tf2onnx onnxruntime"


class KerasFile(Writer):
    advice = "Give your layers a get_config, or export a SavedModel."

    def describe(self) -> str:
        call = (
            "After `import keras, tfvalue`, keras.saving.load_model gives a tfvalue.ValueNetwork."
        )
        return f"{call}\n{self.interface.describe_spaces()}"

    def write(self, path: Path, text: str) -> None:
        self.interface.network.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(NOTE.name, text)

    def open(self, path: Path) -> Signatures:
        # The file is this process's own, so its code is too.
        layers = self.interface.network._flatten_layers()
        classes = {
            type(layer) for layer in layers if not type(layer).__module__.startswith("keras.")
        }
        known = {keras.saving.get_registered_name(kind): kind for kind in classes}
        network = keras.saving.load_model(path, known, compile=False, safe_mode=False)
        return Interface(network).signatures()


class LiteRT(Writer):
    def write(self, path: Path, text: str) -> None:
        _import_extra("ai_edge_litert.interpreter", "ai-edge-litert")
        from tensorflow.lite.tools import flatbuffer_utils

        with tempfile.TemporaryDirectory() as folder:
            save_signatures(self.interface, Path(folder))
            converter = tf.lite.TFLiteConverter.from_saved_model(
                folder, list(self.interface.inputs)
            )
            model = flatbuffer_utils.read_model_from_bytearray(converter.convert())
        model.description = text
        path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))

    def open(self, path: Path) -> Signatures:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=path.read_bytes())
        return {name: interpreter.get_signature_runner(name) for name in self.interface.inputs}


class Onnx(Writer):
    """An ONNX file holds one graph, which is `serving_default`."""

    def describe(self) -> str:
        start = "\n\nAn episode starts with a state of zeros." * bool(self.interface.state_names)
        return self.interface.describe("serving_default") + start

    def write(self, path: Path, text: str) -> None:
        _import_extra("onnxruntime", ONNX_PACKAGES)
        model, _ = _import_extra("tf2onnx", ONNX_PACKAGES).convert.from_function(
            self.interface.function("serving_default"),
            self.interface.inputs["serving_default"],
            opset=ONNX_OPSET,
        )
        for array in (*model.graph.input, *model.graph.output):
            array.type.tensor_type.shape.dim[0].dim_param = "batch"
        model.doc_string = text
        path.write_bytes(model.SerializeToString())

    def open(self, path: Path) -> Signatures:
        import onnxruntime

        session = onnxruntime.InferenceSession(
            path.read_bytes(), providers=["CPUExecutionProvider"]
        )
        names = [output.name for output in session.get_outputs()]

        def serving_default(**inputs: Any) -> Arrays:
            return dict(zip(names, session.run(names, inputs), strict=True))

        return {"serving_default": serving_default}


def _import_extra(module: str, packages: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ExportError(f"This format needs an extra. Run: pip install {packages}") from error
