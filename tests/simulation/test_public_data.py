import dataclasses
import functools
import gzip
import hashlib
import http.server
import struct
import threading
import types

import numpy as np
import pytest

from tff_air import files, simulation
from tff_air.simulation import public_data

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.uint8([0, 1, 2, 0, 1, 2])


def idx(array):
    kind = {1: 0x08, 4: 0x0C}[array.itemsize]
    return struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape) + array.tobytes()


CONTENTS = {
    "train-images-idx3-ubyte": idx(IMAGES),
    "train-labels-idx1-ubyte": idx(LABELS),
    "t10k-images-idx3-ubyte": idx(IMAGES[:2]),
    "t10k-labels-idx1-ubyte": idx(LABELS[:2]),
}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A loopback server with a tiny MNIST, in place of every download address."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()
    for name, content in CONTENTS.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        url = f"http://127.0.0.1:{httpd.server_port}/"
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        published = dict(public_data.SOURCES)
        for name, source in published.items():
            monkeypatch.setitem(public_data.SOURCES, name, dataclasses.replace(source, url=url))
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
        public_data.SOURCES["mnist"] = public_data.Source(url, published["mnist"].folders, sums)
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield types.SimpleNamespace(folder=folder, requests=requests, published=published)
        httpd.shutdown()


def test_downloads_once_and_replaces_a_damaged_copy(server):
    data = simulation.load_mnist()
    np.testing.assert_allclose(data.train["x"], IMAGES / 255, rtol=1e-6)
    assert data.train["y"].tolist() == LABELS.tolist()
    simulation.load_mnist()
    assert len(server.requests) == 4

    cached = files.cache_dir() / "mnist" / "train-images-idx3-ubyte.gz"
    cached.write_bytes(cached.read_bytes()[:100])
    assert simulation.load_mnist().describe() == data.describe()
    assert server.requests[4:] == ["/train-images-idx3-ubyte.gz"]


def test_a_checksum_may_be_that_of_the_packed_file(server):
    path = server.folder / "train-labels-idx1-ubyte.gz"
    assert files.has_checksum(path, hashlib.sha256(path.read_bytes()).hexdigest())


def test_a_wrong_download_never_enters_the_cache():
    with pytest.raises(OSError, match="checksum"):
        simulation.load_fashion_mnist()
    assert not any((files.cache_dir() / "fashion_mnist").iterdir())


def test_a_failed_download_says_what_to_do():
    with pytest.raises(OSError, match=r"Could not download .*qmnist.*404.*name their folder"):
        simulation.load_mnist_writers()


@pytest.mark.parametrize(("folder", "idx_mark"), [(".", "-idx"), ("MNIST/raw", ".idx")])
def test_reads_unpacked_files_from_the_usual_places(tmp_path, server, folder, idx_mark):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    for name, content in CONTENTS.items():
        (tmp_path / folder / name.replace("-idx", idx_mark)).write_bytes(content)
    assert len(simulation.load_dataset("MNIST", data_dir=tmp_path)) == 6
    assert not server.requests


def test_a_wrong_folder_is_an_error_and_no_download(tmp_path, server):
    with pytest.raises(FileNotFoundError, match="no train-images-idx3-ubyte"):
        simulation.load_mnist(tmp_path / "typo")
    assert not server.requests


def test_mnist_is_not_passed_off_as_fashion_mnist(server):
    with pytest.raises(ValueError, match="those of mnist, not of fashion_mnist"):
        simulation.load_fashion_mnist(server.folder)


def test_writers_must_line_up_with_the_labels(server):
    table = np.zeros((6, 8), ">i4")
    table[:, 0], table[:, 2] = LABELS, [7, 7, 9, 9, 9, 7]
    path = server.folder / "qmnist-train-labels-idx2-int"
    path.write_bytes(idx(table))
    assert simulation.load_mnist_writers(server.folder).clients.tolist() == [7, 7, 9, 9, 9, 7]
    path.write_bytes(idx(table[::-1]))
    with pytest.raises(ValueError, match="do not line up"):
        simulation.load_mnist_writers(server.folder)


def test_the_real_files_have_our_checksums_and_539_writers(shared_data, server):
    for source in server.published["mnist"], server.published["qmnist"]:
        for name, sha256 in source.sha256.items():
            assert files.has_checksum(source.locate(name, shared_data), sha256)
    data = simulation.load_dataset("mnist_writers", data_dir=shared_data)
    clients = simulation.default_partition(data).split(data)
    assert (len(clients), clients.sizes.sum(), len(data.test["y"])) == (539, 60_000, 10_000)


def test_digits():
    data = simulation.load_dataset()
    assert (len(data), len(data.test["y"]), data.input_shape) == (1438, 359, (8, 8))
    assert (data.train["x"].max(), data.classes) == (1, tuple(range(10)))
