"""Dependencies. docs/install.md explains how TF-Agents reaches each version of Python."""

from setuptools import setup

REQUIREMENTS = [
    "ale-py>=0.11",
    "cloudpickle",
    "filelock",
    "gymnasium>=1.3,<2",
    "h5py",
    "keras>=3.13,<4",
    "matplotlib",
    "numpy>=2.1,<2.6",  # TensorFlow 2.22 does not import with 2.6
    "pillow",
    "psutil",
    "pygame",  # draws Gymnasium's tasks; pygame-ce would overwrite TF-Agents' and Colab's copy
    "tensorboard",
    "tensorflow>=2.20,<2.23",
    "tqdm",
]

# TF-Agents' own pins cannot be met on Python 3.12 or later. There it is installed without its
# dependencies, and these stand in for them.
TF_AGENTS = [
    "tf-agents==0.19.0; python_version < '3.12'",
    "tensorflow-probability>=0.25,<0.26; python_version >= '3.12'",
    "gin-config",
    "gym<0.26",
    "setuptools",  # provides distutils
    "tf-keras>=2.20,<2.23",
]

setup(
    install_requires=REQUIREMENTS + TF_AGENTS,
    extras_require={
        "box2d": ["box2d>=2.3.10"],
        "dask": ["distributed"],
        "litert": ["ai-edge-litert"],
        # A later onnx would replace Colab's protobuf, and force a restart there.
        "onnx": ["onnx<1.23; python_version >= '3.13'", "onnxruntime", "tf2onnx>=1.17"],
        "video": ["imageio-ffmpeg"],
        "test": ["hypothesis", "nbformat", "pytest", "pytest-xdist"],
    },
)
