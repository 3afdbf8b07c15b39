"""Options to and from a run folder, in a form that runs no code when read."""

import ast
import contextlib
import json
import sysconfig
from pathlib import Path
from typing import Any

import keras

from tfvalue import keras_import
from tfvalue.errors import RunError, UsageError
from tfvalue.options import FIELDS, Options, RunOptions
from tfvalue.values import check_options

MODELS = ("model", "head_model")
NOT_STORED = {"not_stored": True}
# These belong to the machine or to the reader: a change lasts only for that load.
_PASSING = {"device", "threads", "progress", "subprocesses", "trust_model"}
_CHANGEABLE = {*vars(RunOptions()), "learning_rate", "overlap", *_PASSING} - {"seed"}
_KERAS_TYPES = {
    "optimizer": keras.Optimizer,
    "learning_rate": keras.optimizers.schedules.LearningRateSchedule,
}


def store(options: Options, folder: Path) -> dict[str, Any]:
    """The options as JSON data. Models become files in the folder."""
    stored = {name: _data(name, getattr(options, name)) for name in FIELDS}
    for name in MODELS:
        model = getattr(options, name)
        if model is not None and keras_import.save_model(model, folder / f"{name}.keras"):
            stored[name] = f"{name}.keras"
    return stored


def lasting(given: dict[str, Any]) -> dict[str, Any]:
    """Of the options given to `load`, those that the run keeps, as JSON data."""
    return {name: _data(name, given[name]) for name in given.keys() & (_CHANGEABLE - _PASSING)}


def recall(
    manifest: dict[str, Any], folder: Path, given: dict[str, Any]
) -> tuple[Options, list[str]]:
    """Returns the options, and the names of those that were Python objects and are not given."""
    stored = manifest["options"]
    for name in given.keys() - _CHANGEABLE:
        was_object = FIELDS[name].metadata["declared"].live and isinstance(stored.get(name), dict)
        before = stored.get(name, FIELDS[name].default)  # the run may be older than the option
        is_same = json.dumps(_data(name, given[name])) == json.dumps(before)
        is_model = name in MODELS and stored.get(name)
        if not (was_object or is_same or is_model or stored.get(name) == NOT_STORED):
            raise UsageError(f"{name} cannot change in a run that has begun. Start a new one.")
    if "learning_rate" in given and isinstance(stored.get("optimizer"), dict):
        raise UsageError("learning_rate cannot change: this run's optimizer object keeps its own.")
    stored = stored | {"trust_model": False, "device": None}
    if "model" not in given:
        stored["model_layer"] = None  # the stored model is already cut
    stored = {name: value for name, value in stored.items() if name not in given}
    missing = [name for name, value in stored.items() if value == NOT_STORED]
    for name in set(MODELS) & set(missing):
        raise UsageError(f"This run's model could not be stored. Use load(folder, {name}=...).")
    objects: dict[str, Any] = {name: _stand_in(name, stored) for name in missing}
    objects |= {name: _model_file(name, folder, manifest) for name in MODELS if stored.get(name)}
    try:
        for name, value in stored.items():
            if name in _KERAS_TYPES and isinstance(value, dict) and name not in missing:
                objects[name] = _keras_object(value, _KERAS_TYPES[name])
        plain = check_options({name: stored[name] for name in stored.keys() - objects.keys()})
    except (KeyError, TypeError, ValueError) as error:
        raise RunError(
            f"{folder / 'run.json'} is damaged, or from a newer tfvalue: {error}"
        ) from None
    return Options(**plain | objects | given), missing


def _model_file(name: str, folder: Path, manifest: dict[str, Any]) -> str:
    path = folder / f"{name}.keras"
    python = str(manifest["versions"].get("python")).rpartition(".")[0]
    if python != sysconfig.get_python_version() and keras_import.holds_bytecode(path):
        raise UsageError(
            f"{path} holds a lambda as bytecode, which only Python {python} can run. Build the "
            f"model again and use load(folder, {name}=...), which restores its trained weights."
        )
    return str(path)


def _stand_in(name: str, stored: dict[str, Any]) -> Any:
    """Enough to act and export with. Training is refused until the real one is given."""
    return (
        "gaussian" if name == "explorer" and stored.get("head") == "naf" else FIELDS[name].default
    )


def _data(name: str, value: Any) -> Any:
    if isinstance(value, _KERAS_TYPES.get(name, ())):
        with contextlib.suppress(TypeError, ValueError):
            data = json.loads(json.dumps(_keras_data(value)))
            _keras_object(data, _KERAS_TYPES[name])
            return data
    if isinstance(value, dict):
        return _table_data(value)
    return value if isinstance(value, str | int | float | tuple | None) else NOT_STORED


def _keras_data(value: Any) -> dict[str, Any]:
    """Keras's own optimizers and schedules, by name and settings."""
    if not type(value).__module__.startswith("keras."):
        raise TypeError(value)
    rate = getattr(value, "_learning_rate", None)
    nested = {"learning_rate": _keras_data(rate)} if callable(rate) else {}
    return {"class": type(value).__name__, "config": value.get_config() | nested}


def _keras_object(data: dict[str, Any], base: type) -> Any:
    """Looks the class up among Keras's own, and never imports what a file names."""
    module = keras.optimizers if base is keras.Optimizer else keras.optimizers.schedules
    kind = getattr(module, str(data.get("class")), None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise TypeError(f"Keras has no {data.get('class')!r}.")
    config = dict(data["config"])
    if isinstance(config.get("learning_rate"), dict):
        config["learning_rate"] = _keras_object(
            config["learning_rate"], _KERAS_TYPES["learning_rate"]
        )
    if any(isinstance(setting, dict) for setting in config.values()):
        raise TypeError(f"{kind.__name__} holds another object.")
    return kind(**config)


def _table_data(table: dict) -> Any:
    """JSON if that keeps it as it is; else a Python literal, which also has tuples."""
    with contextlib.suppress(TypeError, ValueError):
        if json.loads(json.dumps(table)) == table:
            return table
    with contextlib.suppress(SyntaxError, ValueError):
        if ast.literal_eval(repr(table)) == table:
            return repr(table)
    return NOT_STORED
