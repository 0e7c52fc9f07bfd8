"""The package and all of its dependencies.

`pip install` brings only what `tff-air setup` needs. That command reads the extras below from the
installed metadata and adds what is missing, while it holds every installed package at its version.
pip alone would upgrade the NumPy or TensorFlow of an existing TFF environment to suit a newer
pandas or tf-keras, and it cannot resolve TFF's own pins at all.

A `<` bound excludes untested releases from new installations only. An installed release above it
is accepted if the self-test of `tff-air setup` passes. The other bounds also apply to what is
installed.
"""

import re
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PACKAGE_SOURCE = Path("tff_air/__init__.py").read_text(encoding="utf-8")

BOTH_STACKS = [
    # Imported by tff_air.
    "cachetools>=5.3,<9",
    "cloudpickle>=2.2,<4",
    "cryptography>=41",
    "lazy-loader>=0.4,<1",
    "matplotlib>=3.6,<4",
    # TensorFlow 2.20 to 2.22 do not import with NumPy 2.6.
    "numpy>=1.25,<2.6",
    "pandas>=1.5,<4",
    "pycryptodomex>=3.19,<4",
    # pip takes the newest that suits NumPy and SciPy. 0.20 has no wheel, and 0.21 brings Polars.
    "river>=0.18,!=0.20.*,!=0.21.*,<0.29",
    "scikit-learn>=1.1,<2",
    "scipy>=1.9,<2",
    "tensorboard>=2.14",
    "threadpoolctl>=3,<4",
    "tqdm>=4.64,<5",
    # Imported by the packages that are installed without their dependencies.
    "attrs>=23.1",
    "dm-tree>=0.1.8,<0.2",
    "googleapis-common-protos>=1.61,<2",
    "grpcio>=1.46,<2",
    "mpmath>=1.2,<2",
    "portpicker>=1.5,<2",
    "six>=1.14",
    "typing-extensions>=4.5",
    # It supplies the `distutils` that TensorFlow Privacy and Probability import.
    "setuptools>=65",
]
# For sweeps on a cluster. It brings Dask itself, and no numerical package.
CLUSTER = ["distributed>=2024.8"]
# For `tff-air serve`. A device needs neither.
SERVICE = ["fastapi>=0.100,<1", "uvicorn>=0.23,<1"]
FEDERATED = [
    "tensorflow-federated==0.87.0",
    "tensorflow-privacy==0.9.0",
    # Later versions validate symbolic tensors, which breaks TFF's DP factory.
    "dp-accounting==0.4.3",
]

# TensorFlow has no build for Python 3.15, so pip fails on this requirement and prints it. That is
# the only text that a wheel can show, so a marker that is always true contains the instructions.
PYTHON_VERSION_CHECK = (
    'tensorflow>=2.22; python_version >= "3.15" and os_name != "'
    "TensorFlow has no build for this Python. Switch to Python 3.14 with "
    "`pip install uv && uv venv --seed --python 3.14 tff-env && . tff-env/bin/activate`, "
    'then repeat this command."'
)


class BuildWithStartUpHook(build_py):
    """Puts `tff_air.pth` at the top of site-packages, so that TFF can be imported first."""

    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from the build folder.
        install = self.get_finalized_command("install")
        folder = install.install_lib if self.editable_mode else self.build_lib
        self.copy_file("tff_air/stack/tff_air.pth", folder)


setup(
    name="tff-air",
    version=re.search(r'__version__ = "(.+)"', PACKAGE_SOURCE)[1],
    description="Federated learning over the air, on TensorFlow Federated",
    license="Apache-2.0",
    python_requires=">=3.11",
    include_package_data=False,
    packages=sorted({*find_packages(include=["tff_air", "tff_air.*"]), "tff_air.computations"}),
    # In a checkout, the link `tff_air/computations` does the same for Python and the linters.
    package_dir={"tff_air": "tff_air", "tff_air.computations": "computations"},
    package_data={"": ["*.pyi"], "tff_air.stack": ["locks/*.txt"], "tff_air.service": ["static/*"]},
    cmdclass={"build_py": BuildWithStartUpHook},
    entry_points={"console_scripts": ["tff-air = tff_air.computations.dispatch:dispatch"]},
    install_requires=["absl-py>=1.0", "packaging>=22", PYTHON_VERSION_CHECK],
    extras_require={
        "current": [
            *BOTH_STACKS,
            "keras>=3.10,<3.17",
            "tensorflow>=2.20,<2.23",
            "tensorflow-probability>=0.25,<0.26",
        ],
        "current-no-deps": [
            *FEDERATED,
            "tensorflow-model-optimization>=0.8,<0.9",
            # Its one dependency would put `tensorflow` on top of an installed `tensorflow-cpu`.
            # `tff-air setup` selects the release that matches TensorFlow's.
            "tf-keras>=2.20",
        ],
        "classic": [
            *BOTH_STACKS,
            "tensorflow~=2.14.0",
            "tensorflow-probability~=0.22.0",
            # TensorBoard 2.14 imports `pkg_resources`, which later releases lack.
            "setuptools<81",
        ],
        "classic-no-deps": [*FEDERATED, "tensorflow-model-optimization==0.7.5"],
        "cluster": CLUSTER,
        "service": SERVICE,
        "test": [*CLUSTER, *SERVICE, "hypothesis", "psutil", "pytest", "pytest-xdist", "selenium"],
        "dev": ["import-linter", "ipykernel", "mypy", "nbclient", "nbformat", "pdoc", "ruff"],
    },
    classifiers=[
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Programming Language :: Python :: 3.14",
        "Topic :: Scientific/Engineering",
    ],
)
