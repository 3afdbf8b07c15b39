import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
from trainers import long_case

import tfvalue


def run_python(source, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("TF_USE_LEGACY_KERAS", "TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")
    }
    result = subprocess.run(
        [sys.executable, "-c", source], env=inherited | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


TRAIN = """
trainer = tfvalue.Trainer(
    "CartPole-v1", "dqn", steps=64, n_step=1, hidden=(8,), batch_size=4, progress=False
)
trainer.train()
assert int(trainer.agent.train_step_counter) > 0
tfvalue.quiet.exit_quickly(env_id=None)
"""

REPORT = """
import os, tensorflow as tf
print(
    tf.keras.Model.__module__.split(".")[0],
    os.environ.get("TF_USE_LEGACY_KERAS"),
)
"""


def test_tfvalue_first_trains_in_silence_and_leaves_tf_keras_and_logging_alone():
    result = run_python(
        f"import tfvalue\n{TRAIN}\nimport tf_agents, keras\n{REPORT}\n"
        "import gc; assert gc.isenabled()\n"
        "tf.get_logger().error('still heard')"
    )
    assert result.stdout == "keras None\n"
    assert result.stderr == "ERROR:tensorflow:still heard\n"


def test_trains_after_keras_and_tf_agents():
    result = run_python(f"import keras, tf_agents, tfvalue\n{TRAIN}{REPORT}")
    assert result.stdout == "keras None\n"


@pytest.mark.parametrize("imports", [long_case("tf_agents, keras, tfvalue"), "tfvalue"])
def test_trains_with_legacy_keras(imports):
    result = run_python(f"import {imports}\n{TRAIN}{REPORT}", TF_USE_LEGACY_KERAS="1")
    assert result.stdout == "tf_keras 1\n"


@pytest.mark.parametrize(
    ("machine", "before", "expected"),
    [
        ("x86_64", "pass", "1"),
        ("x86_64", "os.environ['TF_ENABLE_ONEDNN_OPTS'] = '0'", "0"),
        ("x86_64", "sys.modules['tensorflow'] = sys", "None"),
        ("aarch64", "pass", "None"),
    ],
)
def test_onednn_is_asked_for_while_that_is_open(machine, before, expected):
    result = run_python(
        f"import os, platform, sys; platform.machine = lambda: {machine!r}; {before}\n"
        "import tfvalue; print(os.environ.get('TF_ENABLE_ONEDNN_OPTS'))"
    )
    assert result.stdout.strip() == expected


def test_missing_tf_agents_gets_the_fix_before_tensorflow_loads():
    result = run_python(
        "import sys, tfvalue\n"
        "sys.modules['tf_agents'] = None\n"
        "try:\n"
        "    import tfvalue.tfagents\n"
        "except ImportError as error:\n"
        "    assert isinstance(error, tfvalue.TfvalueError) and 'tensorflow' not in sys.modules\n"
        "    print(error)"
    )
    (line,) = result.stdout.splitlines()
    assert line.endswith("pip install --no-deps tf-agents==0.19.0")


def test_options_recipes_and_the_command_import_without_tensorflow():
    result = run_python(
        "import sys, tfvalue.options, tfvalue.recipes, tfvalue.cli\n"
        "print(sorted({'tensorflow', 'keras', 'tf_agents'} & sys.modules.keys()))"
    )
    assert result.stdout == "[]\n"


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]


def test_one_module_imports_tf_agents():
    package = Path(tfvalue.__file__).parent
    importers = [path for path in package.rglob("*.py") if "tf_agents" in imported_packages(path)]
    assert importers == [package / "tfagents.py"]
