"""Options to and from a run folder, in a form that runs no code when read."""

import ast
import contextlib
import json
from pathlib import Path
from typing import Any

import keras

from tfvalue import keras_import
from tfvalue.errors import RunError, UsageError
from tfvalue.options import FIELDS, Options, RunOptions
from tfvalue.values import check_options

MODELS = ("model", "head_model")
NOT_STORED = {"not_stored": True}
CHANGEABLE = {*vars(RunOptions()), "subprocesses", "trust_model"} - {"seed"}
_KERAS_TYPES = {
    "optimizer": keras.Optimizer,
    "learning_rate": keras.optimizers.schedules.LearningRateSchedule,
}


def store(options: Options, folder: Path) -> dict[str, Any]:
    """The options as JSON data. Models become files in the folder."""
    stored = {}
    for name in FIELDS:
        value = getattr(options, name)
        if name in MODELS and value is not None:
            saved = keras_import.save_model(value, folder / f"{name}.keras")
            value = f"{name}.keras" if saved else NOT_STORED
        elif isinstance(value, _KERAS_TYPES.get(name, ())):
            value = _keras_data(value)
        elif isinstance(value, dict):
            value = _table_data(value)
        elif not isinstance(value, str | int | float | tuple | None):
            value = NOT_STORED
        stored[name] = value
    return stored


def recall(
    stored: dict[str, Any], folder: Path, given: dict[str, Any]
) -> tuple[Options, list[str]]:
    """Returns the options, and the names of those that were Python objects and are not given."""
    given = check_options(given)
    for name in given.keys() - CHANGEABLE:
        if not (FIELDS[name].metadata["declared"].live or stored.get(name) == NOT_STORED):
            raise UsageError(f"{name} cannot change in a run that has begun. Start a new one.")
    # Trust is the reader's to give, and devices belong to the machine.
    stored = stored | {"trust_model": False, "device": None, "model_layer": None}
    stored = {name: value for name, value in stored.items() if name not in given}
    missing = [name for name, value in stored.items() if value == NOT_STORED]
    for name in set(MODELS) & set(missing):
        raise UsageError(f"This run's model could not be stored. Use load(folder, {name}=...).")
    objects: dict[str, Any] = {name: _stand_in(name, stored) for name in missing}
    for name, value in stored.items():
        if name in MODELS and value is not None:
            objects[name] = str(folder / f"{name}.keras")
        elif name in _KERAS_TYPES and isinstance(value, dict) and name not in missing:
            objects[name] = _keras_object(value, _KERAS_TYPES[name])
    try:
        plain = check_options({name: stored[name] for name in stored.keys() - objects.keys()})
    except UsageError as error:
        raise RunError(
            f"{folder / 'run.json'} is damaged, or from a newer tfvalue: {error}"
        ) from None
    return Options(**plain | objects | given), missing


def _stand_in(name: str, stored: dict[str, Any]) -> Any:
    """Enough to act and export with. Training is refused until the real one is given."""
    return "gaussian" if name == "explorer" and stored["head"] == "naf" else FIELDS[name].default


def _keras_data(value: Any) -> dict[str, Any]:
    """Keras's own optimizers and schedules, by name and settings."""
    if type(value).__module__.startswith("keras."):
        with contextlib.suppress(TypeError):
            config = value.get_config()
            rate = getattr(value, "_learning_rate", None)
            if isinstance(rate, _KERAS_TYPES["learning_rate"]):
                config["learning_rate"] = _keras_data(rate)
            elif callable(rate):
                return NOT_STORED
            if NOT_STORED not in config.values():
                return json.loads(json.dumps({"class": type(value).__name__, "config": config}))
    return NOT_STORED


def _keras_object(data: dict[str, Any], base: type) -> Any:
    """Looks the class up among Keras's own, and never imports what a file names."""
    module = keras.optimizers if base is keras.Optimizer else keras.optimizers.schedules
    kind = getattr(module, str(data.get("class")), None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise RunError(f"run.json is damaged: Keras has no {data.get('class')!r}.")
    config = dict(data["config"])
    if isinstance(config.get("learning_rate"), dict):
        config["learning_rate"] = _keras_object(
            config["learning_rate"], _KERAS_TYPES["learning_rate"]
        )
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
