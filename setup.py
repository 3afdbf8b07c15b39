"""Dependencies. docs/install.md explains why TF-Agents is not among them."""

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
    "pygame; python_version < '3.14'",  # pygame-ce would overwrite Colab's copy
    "pygame-ce; python_version >= '3.14'",
    "tensorboard",
    "tensorflow>=2.20,<2.23",
    "tqdm",
]

# TF-Agents' own pins cannot be met, so it is installed without its dependencies. These stand in.
TF_AGENTS = [
    "tensorflow-probability>=0.25,<0.26",
    "gin-config",
    "gym<0.26",
    "setuptools",  # provides distutils
    "tf-keras>=2.20,<2.23",
]

setup(
    install_requires=REQUIREMENTS + TF_AGENTS,
    extras_require={
        "box2d": [
            "box2d>=2.3.10; python_version < '3.14'",
            "box2d-py>=2.3.8; python_version >= '3.14'",
        ],
        "dask": ["distributed"],
        "litert": ["ai-edge-litert"],
        # A later onnx would replace Colab's protobuf, and force a restart there.
        "onnx": ["onnx<1.23; python_version < '3.14'", "onnxruntime", "tf2onnx>=1.17"],
        "video": ["imageio-ffmpeg"],
        "test": ["hypothesis", "nbformat", "pytest", "pytest-xdist"],
    },
)
