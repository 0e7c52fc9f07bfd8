"""A damaged archive or recording gives its original content or a one-line error that names it."""

import zipfile

import numpy as np
import pytest
from scipy.io import wavfile

from tff_air import files

ARRAYS = {"round": np.array(3), "state/0": np.arange(6.0), "state/1": np.arange(4)}
SAMPLES = np.random.default_rng(0).integers(-999, 999, 40, dtype=np.int16)


def read_or_validate_error(read, path):
    try:
        return read(path)
    except ValueError as error:
        message = str(error)
    assert path.name in message
    assert "\n" not in message
    return None


@pytest.mark.parametrize(
    "write", [files.write_arrays, lambda path, arrays: np.savez_compressed(path, **arrays)]
)
@pytest.mark.parametrize("mask", [0x01, 0xFF])
def test_no_corrupt_byte_changes_or_hides_an_array(tmp_path, write, mask):
    path = tmp_path / "checkpoint.npz"
    write(path, ARRAYS)
    original = path.read_bytes()
    for offset, byte in enumerate(original):
        path.write_bytes(original[:offset] + bytes([byte ^ mask]) + original[offset + 1 :])
        if (arrays := read_or_validate_error(files.read_arrays, path)) is not None:
            np.testing.assert_equal(arrays, ARRAYS)


def test_corrupt_shape_does_not_truncate_a_large_array(tmp_path):
    path = tmp_path / "checkpoint.npz"
    files.write_arrays(path, {"x": np.arange(9000.0)})
    path.write_bytes(path.read_bytes().replace(b"(9000,)", b"(1000,)"))
    assert read_or_validate_error(files.read_arrays, path) is None


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_duplicate_members_are_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for _ in range(2):
            archive.writestr("x.npy", b"")
    with pytest.raises(ValueError, match=r"2 entries are named 'x\.npy'"):
        files.read_arrays(tmp_path / "a.npz")


def test_truncated_wav_is_rejected_at_every_length(tmp_path):
    path = tmp_path / "noise.wav"
    wavfile.write(path, 8000, SAMPLES)
    original = path.read_bytes()
    for length in range(len(original)):
        path.write_bytes(original[:length])
        assert read_or_validate_error(files.read_recording, path) is None


def test_wav_of_unknown_length_is_read_to_its_end(tmp_path):
    path = tmp_path / "piped.wav"
    wavfile.write(path, 8000, SAMPLES)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    np.testing.assert_array_equal(files.read_recording(path), SAMPLES / 2**15)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["noise.wav", "noise.npy"])
def test_corrupt_header_raises_only_value_errors(tmp_path, name):
    path = tmp_path / name
    wavfile.write(path, 8000, SAMPLES) if name.endswith("wav") else np.save(path, SAMPLES)
    original, error_count = path.read_bytes(), 0
    for offset, byte in enumerate(original[:128]):
        path.write_bytes(original[:offset] + bytes([byte ^ 0x11]) + original[offset + 1 :])
        error_count += read_or_validate_error(files.read_recording, path) is None
    assert error_count > 10
