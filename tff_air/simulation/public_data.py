"""The public data sets: scikit-learn's digits, MNIST, Fashion-MNIST and MNIST by writer."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tff_air import files
from tff_air.simulation.datasets import Dataset, Scaling

_TRAIN_IMAGES, _TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
_TEST_IMAGES, _TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
_WRITERS = "qmnist-train-labels-idx2-int"
_CLASS_COLUMN, _WRITER_COLUMN = 0, 2


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a data set's IDX files are.

    Attributes:
      url: The address of the gzipped files, up to their names.
      folders: Usual subfolders of a data directory. The first also names the cache's.
      sha256: The checksum of each file, gzipped or unpacked.
    """

    url: str
    folders: tuple[str, ...]
    sha256: Mapping[str, str]

    def locate(self, name: str, directory: files.FilePath | None) -> Path:
        """The file under `directory`, or in the cache if that is `None`."""
        if directory is None:
            target = files.cache_dir() / self.folders[0] / f"{name}.gz"
            try:
                return files.download(self.url + target.name, target, self.sha256[name])
            except OSError as error:
                raise OSError(f"{error} If you have the files, name their folder.") from error
        found = self.search(name, directory)
        if found is None:
            raise FileNotFoundError(f"There is no {name} or {name}.gz in {directory}.")
        return found

    def search(self, name: str, directory: files.FilePath) -> Path | None:
        paths = (
            Path(directory, folder, spelling + suffix).expanduser()
            for folder in (*self.folders, ".")
            for spelling in (name, name.replace("-idx", ".idx"))
            for suffix in ("", ".gz")
        )
        return next(filter(Path.is_file, paths), None)


SOURCES = {
    "mnist": Source(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ("mnist", "MNIST/raw"),
        {
            _TRAIN_IMAGES: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            _TRAIN_LABELS: "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            _TEST_IMAGES: "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            _TEST_LABELS: "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        },
    ),
    "fashion_mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        ("fashion_mnist", "fashion-mnist", "FashionMNIST/raw"),
        {
            _TRAIN_IMAGES: "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            _TRAIN_LABELS: "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            _TEST_IMAGES: "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            _TEST_LABELS: "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "qmnist": Source(
        "https://raw.githubusercontent.com/facebookresearch/qmnist/master/",
        ("qmnist", "qmnist_writers", "QMNIST/raw"),
        {_WRITERS: "bb1b6e1ec7b04fd5696f1ed50b5f58f8ef195118edd5c93c81783df9740b8ac5"},
    ),
}


def load_digits() -> Dataset:
    """The 1,797 digits of 8 x 8 pixels that come with scikit-learn (Alpaydin and Kaynak)."""
    import sklearn.datasets  # Slow to import, and needed nowhere else.

    digits = sklearn.datasets.load_digits()
    dataset = Dataset.from_arrays(
        digits.images, digits.target, scale=Scaling(spread=16.0), name="digits"
    )
    # The split of a published benchmark is fixed, and its test examples are public.
    return dataclasses.replace(dataset, exposures=())


def load_mnist(data_dir: files.FilePath | None = None) -> Dataset:
    """MNIST (LeCun, Cortes and Burges), from `data_dir` or else downloaded."""
    return _load_images("mnist", data_dir)


def load_fashion_mnist(data_dir: files.FilePath | None = None) -> Dataset:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf), from `data_dir` or else downloaded."""
    return _load_images("fashion_mnist", data_dir)


def load_mnist_writers(
    data_dir: files.FilePath | None = None, writers_dir: files.FilePath | None = None
) -> Dataset:
    """MNIST, with each training digit's writer as its client (QMNIST: Yadav and Bottou).

    QMNIST's label file is taken from `writers_dir`, else from `data_dir`, else downloaded.
    """
    mnist, source = load_mnist(data_dir), SOURCES["qmnist"]
    if writers_dir is None and data_dir is not None and source.search(_WRITERS, data_dir):
        writers_dir = data_dir
    path = source.locate(_WRITERS, writers_dir)
    labels = files.read_idx(path)
    classes = np.take(mnist.classes or (), mnist.train["y"])
    if labels.shape[1:] != (8,) or not np.array_equal(labels[:, _CLASS_COLUMN], classes):
        raise ValueError(f"The rows of {path} do not line up with MNIST's training labels.")
    return dataclasses.replace(mnist, name="mnist_writers", clients=labels[:, _WRITER_COLUMN])


def _load_images(name: str, data_dir: files.FilePath | None) -> Dataset:
    paths = {file: SOURCES[name].locate(file, data_dir) for file in SOURCES[name].sha256}
    # The two data sets have the same file names and shapes, so they are easy to mix up.
    for other in {"mnist", "fashion_mnist"} - {name}:
        if files.has_checksum(paths[_TRAIN_LABELS], SOURCES[other].sha256[_TRAIN_LABELS]):
            raise ValueError(f"The files in {data_dir} are those of {other}, not of {name}.")
    x, y, test_x, test_y = (
        files.read_idx(paths[file])
        for file in (_TRAIN_IMAGES, _TRAIN_LABELS, _TEST_IMAGES, _TEST_LABELS)
    )
    return Dataset.from_arrays(
        x, y, (test_x, test_y), task="classification", scale=Scaling(spread=255.0), name=name
    )
