"""Model files of Keras 2 and 3. What a file names is checked before Keras acts on any of it."""

import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras
import tf_keras

from tfvalue.errors import TfvalueError, UsageError, first_line
from tfvalue.keras_import.keras2 import OPERATIONS, REBUILD

_NAMESPACES = (
    *("layers", "activations", "initializers", "regularizers", "constraints"),
    *("optimizers", "losses", "metrics", "dtype_policies", "quantizers"),
)
_OTHER_PARTS = {
    *("Sequential", "Functional", "Model", "Policy", "TensorShape", "__keras_tensor__"),
    *("__tuple__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__", "__bytes__"),
}
_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_HELPERS = {"get", "serialize", "deserialize"}
_PASS_IT = "pass the model itself, as in tfvalue.load(dir, model=...) or Trainer(env, model=...)"


class Contents(NamedTuple):
    config: Any
    is_keras2: bool
    has_pickles: bool


def load_model(source: str | os.PathLike, trusted: bool) -> Any:
    """Returns a model of the Keras that wrote the file."""
    path = Path(source).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Save the Keras model as a .keras or .h5 file.")
    if not path.is_file():
        raise UsageError(f"There is no model file {path}.")
    try:
        contents = _read(path)
        if not trusted:
            _refuse_code(path, contents)
        load = tf_keras.models.load_model if contents.is_keras2 else keras.saving.load_model
        with warnings.catch_warnings(action="ignore"):
            return load(str(path), compile=False, safe_mode=not trusted)
    except TfvalueError:
        raise
    except Exception as error:  # a damaged file raises all kinds
        raise UsageError(
            f"Cannot load {path}: {first_line(error)} Save it again, or {_PASS_IT}."
        ) from error


def save_model(model: keras.Model, path: str | os.PathLike) -> bool:
    """Writes a .keras file, and returns whether Keras could serialise the model."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model.save(path)
    except OSError:
        raise
    except Exception:  # `get_config` is the user's code
        Path(path).unlink(missing_ok=True)
        return False
    return True


def holds_bytecode(path: Path) -> bool:
    """Keras stores a `lambda` as bytecode, which crashes any other version of Python."""
    try:
        return any(part["class_name"] == "__lambda__" for part in _parts(_read(path).config))
    except Exception:  # `load_model` says what is wrong with the file
        return False


def _read(path: Path) -> Contents:
    # Content decides, as it does in Keras 2, which once wrote HDF5 under the name .keras.
    if zipfile.is_zipfile(path):
        if path.suffix != ".keras":
            raise UsageError(f"{path} is a zip file. If Keras wrote it, end its name in .keras.")
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            has_pickles = any(name.endswith(".npz") for name in archive.namelist())
        return Contents(config | {"compile_config": None}, version < "3", has_pickles)
    if not h5py.is_hdf5(path):
        raise UsageError(f"{path} is not a .keras or .h5 model. Write one with model.save(path).")
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise UsageError(
                f"{path} holds only weights. Build the model, call model.load_weights, and pass it."
            )
        version = file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else version
        return Contents(json.loads(file.attrs["model_config"]), version < "3", False)


def _refuse_code(path: Path, contents: Contents) -> None:
    """Allows only Keras's building blocks, and what this program has registered with Keras 3."""
    library = tf_keras if contents.is_keras2 else keras
    namespaces = [getattr(library, name, None) for name in _NAMESPACES]
    public = {name for each in (*namespaces, library.optimizers.schedules) for name in dir(each)}
    known = {name for name in public if not name.startswith("_")} - _HELPERS | _OTHER_PARTS

    parts = list(_parts(contents.config))
    code = [part["class_name"] for part in parts if part["class_name"] in _CODE]
    if code or contents.has_pickles:
        what = f"a {code[0].strip('_')} layer" if code else "weights that may be pickled"
        raise UsageError(
            f"{path} holds {what}, which can run any code. If you trust it, set trust_model=True; "
            f"or {_PASS_IT}."
        )
    for part in parts:
        is_function = part["class_name"] == "function"
        name = str(part["config"] if is_function else part["class_name"])
        alias, module = part.get("registered_name"), str(part.get("module") or "builtins")
        if contents.is_keras2:
            if name == "TFOpLambda":
                name = f"tf.{part['config']['function']}"
                known |= {f"tf.{symbol}" for symbol in OPERATIONS}
        elif keras.saving.get_registered_object(name if is_function else alias or name):
            continue
        elif module.startswith("keras.src.ops.") and not is_function:
            continue  # arithmetic in a functional model
        is_from_keras = re.fullmatch(r"builtins|(tf_)?keras(\.[\w.]+)?", module)
        if not (name in known and is_from_keras and alias in (None, name, part["class_name"])):
            fix = f"Register it with keras.saving.register_keras_serializable, or {_PASS_IT}."
            raise UsageError(
                f"{path} needs {name[:80]!r}, which is not a building block of Keras 3. "
                f"{REBUILD if contents.is_keras2 else fix}"
            )


def _parts(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object, at any depth."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _parts(item)
