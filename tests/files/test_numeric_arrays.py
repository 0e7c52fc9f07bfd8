import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tff_air import files

GAINS = np.arange(24).reshape(4, 1, 6) * (1 - 2j)


def save(path, **arrays):
    with open(path, "wb") as file:
        if path.suffix.lower() == ".mat":
            scipy.io.savemat(file, arrays, do_compression=True)
        elif path.suffix == ".npz":
            np.savez(file, **arrays)
        else:
            np.save(file, next(iter(arrays.values())))
    return path


@pytest.mark.parametrize("name", ["h.npy", "h.npz", "h.mat", "H.MAT"])
def test_finds_the_one_array_beside_scalars_and_text(tmp_path, name):
    found = files.read_array(save(tmp_path / name, h=GAINS, rate=20e6, note="measured"))
    assert found.shape == GAINS.shape
    np.testing.assert_array_equal(found, GAINS)


@pytest.mark.parametrize("name", ["h.npz", "h.mat"])
def test_several_arrays_need_a_name(tmp_path, name):
    path = save(tmp_path / name, up=GAINS, down=2 * GAINS)
    np.testing.assert_array_equal(files.read_array(path, "down"), 2 * GAINS)
    with pytest.raises(ValueError, match=r"name one: up \[4, 1, 6\], down"):
        files.read_array(path)
    with pytest.raises(ValueError, match=r"no numeric array `h`\. It has: up"):
        files.read_array(path, "h")


def test_fields_of_a_matlab_struct(tmp_path):
    path = save(tmp_path / "h.mat", csi={"h": GAINS, "rate": 1})
    for name in None, "csi.h":
        np.testing.assert_array_equal(files.read_array(path, name), GAINS)


def test_byte_order_becomes_native(tmp_path):
    found = files.read_array(save(tmp_path / "h.npy", h=GAINS.astype(">c8")))
    assert found.dtype == np.complex64
    np.testing.assert_array_equal(found, GAINS)


@pytest.mark.parametrize("name", ["h.npy", "h.npz"])
def test_python_objects_are_never_loaded(tmp_path, name):
    with pytest.raises(ValueError, match="never loaded"):
        files.read_array(save(tmp_path / name, h=np.array([{}, {}])))


@pytest.mark.parametrize("name", ["h.npy", "h.npz", "h.mat"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    path = save(tmp_path / name, h=GAINS)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=name):
            files.read_array(path)


def test_other_formats_are_refused_with_a_remedy(tmp_path):
    (tmp_path / "h.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    with pytest.raises(ValueError, match=r"version 7\.3.*-v7"):
        files.read_array(tmp_path / "h.mat")
    with pytest.raises(ValueError, match="must end in"):
        files.read_array(tmp_path / "h.pkl")


def create_container(values, field=None):
    container = np.empty((1, len(values)), [(field, object)] if field else object)
    for index, value in enumerate(values):
        (container[field] if field else container)[0, index] = value
    return container


@pytest.mark.parametrize(("field", "name"), [(None, "csi"), ("h", "csi.h")])
def test_cell_and_struct_arrays_are_stacked(tmp_path, field, name):
    path = save(tmp_path / "h.mat", csi=create_container(GAINS, field), snr_db=[0.0, 10.0])
    np.testing.assert_array_equal(files.read_array(path, name), GAINS)
    with pytest.raises(ValueError, match=rf"name one: {name} \[4, 1, 6\], snr_db"):
        files.read_array(path)


def test_cell_matrix_keeps_its_indices(tmp_path):
    cell = np.arange(6.0).reshape(2, 3).astype(object)
    actual = files.read_array(save(tmp_path / "h.mat", cell=cell))
    np.testing.assert_array_equal(actual.squeeze(), cell)


def test_ragged_cell_elements_are_numbered(tmp_path):
    path = save(tmp_path / "h.mat", H=create_container([[1, 3], [2, 5, 4]]), h=[7, 9, 8])
    assert files.read_array(path, "H{2}").tolist() == [[2, 5, 4]]
    with pytest.raises(ValueError, match=r"`H` is not one array of numbers.*H\{1\}"):
        files.read_recording(path, "H")


@pytest.mark.parametrize(
    "value", [create_container([[1.0, 3.0, 2.0]]), scipy.sparse.csc_matrix([[1.0, 3.0, 2.0]])]
)
def test_exact_name_is_not_replaced_by_another_case(tmp_path, value):
    path = save(tmp_path / "h.mat", H=value, h=[7, 9, 8])
    assert files.read_recording(path, "H").tolist() == [1, 3, 2]


@pytest.mark.parametrize("value", ["text", np.eye(3)])
def test_unusable_variable_is_not_replaced_by_another_case(tmp_path, value):
    with pytest.raises(ValueError, match="`H`"):
        files.read_recording(save(tmp_path / "h.mat", H=value, h=[7, 9, 8]), "H")


def test_channel_does_not_replace_an_array_of_its_name(tmp_path):
    with pytest.raises(ValueError, match="`h_1` names both"):
        files.read_recording(save(tmp_path / "h.npz", h=np.eye(3), h_1=[7, 9, 8]), "all")
