import wave

import hypothesis
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import strategies as st
from scipy.io import wavfile

from tff_air import files

X = np.array([0.5, -0.25, 0, 0.75, -1, 0.125])
Y = X[::-1]
TIME = np.arange(len(X)) / 8


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_pcm_becomes_fractions_of_full_scale(tmp_path, width):
    levels = (X * 2 ** (8 * width - 1)).astype(np.int64) + 128 * (width == 1)
    with wave.open(str(tmp_path / "x.WAV"), "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(
            b"".join(int(n).to_bytes(width, "little", signed=width > 1) for n in levels)
        )
    np.testing.assert_array_equal(files.read_recording(tmp_path / "x.WAV"), X)


def test_stereo_is_ambiguous_unless_its_channels_are_equal(tmp_path):
    path = tmp_path / "x.wav"
    wavfile.write(path, 8000, np.column_stack([X, Y]).astype(np.float32))
    with pytest.raises(ValueError, match="several signals: channel_1, channel_2"):
        files.read_recording(path)
    for column in 2, "2", "Channel 2", np.int64(2):
        np.testing.assert_array_equal(files.read_recording(path, column), Y)
    for column in "1,2", (1, 2), "channel_1, channel_2":
        np.testing.assert_array_equal(files.read_recording(path, column), X + 1j * Y)
    for column, cause in (0, "Numbered from 1"), ("left", "no column `left`"), ("1,1", "I and Q"):
        with pytest.raises(ValueError, match=cause):
            files.read_recording(path, column)
    wavfile.write(path, 8000, np.column_stack([X, X]))
    np.testing.assert_array_equal(files.read_recording(path), X)


def test_a_wav_file_without_its_samples_is_named(tmp_path):
    path = tmp_path / "x.wav"
    wavfile.write(path, 8000, (X * 100).astype(np.int16))
    whole = path.read_bytes()
    for length in range(44):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"x\.wav"):
            files.read_recording(path)


def csv(**columns):
    return lambda path: pd.DataFrame(columns).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("x.npy", lambda path: np.save(path, X), X),
        ("x.npy", lambda path: np.save(path, X[None, :, None]), X),
        ("x.npy", lambda path: np.save(path, [TIME, X]), X),
        ("x.npy", lambda path: np.save(path, (8 * X).astype(np.int8)), 8 * X),
        ("x.npy", lambda path: np.save(path, np.complex64(X + 1j * Y)), X + 1j * Y),
        ("x.npy", lambda path: np.save(path, np.rec.fromarrays([X, Y], names="re,im")), X + 1j * Y),
        ("x.npz", lambda path: np.savez(path, Q=Y, I=X, rate=8), X + 1j * Y),
        ("x.mat", lambda path: scipy.io.savemat(path, {"seconds": TIME, "v": X, "fs": 8}), X),
        ("x.txt", lambda path: np.savetxt(path, X), X),
        ("x.txt", lambda path: np.savetxt(path, np.column_stack([TIME, X])), X),
        ("x.txt", lambda path: np.savetxt(path, X + 1j * Y), X + 1j * Y),
        ("x.csv", lambda path: np.savetxt(path, [X], delimiter=","), X),
        (
            "x.csv",
            lambda path: path.write_text("1+2i\n-3.5-1e-1i\n0+1i\n"),
            [1 + 2j, -3.5 - 0.1j, 1j],
        ),
        ("x.csv", lambda path: pd.Series(X).to_csv(path), X),
        (
            "x.csv",
            lambda path: pd.DataFrame({"s": TIME, "v": X}).to_csv(path, sep=";", decimal=","),
            X,
        ),
        ("x.csv", lambda path: np.savetxt(path, [[*X] * 200], delimiter=","), [*X] * 200),
        ("x.csv", csv(CH0=["Second", *TIME], CH1=["(mV)", *X]), X),
        ("x.csv", csv(i=range(6), v=X), X),
        ("x.csv", csv(Time=TIME % 0.5, v=X), X),
        ("x.csv", csv(when=pd.date_range("2024-01-01", periods=6, freq="s"), v=X, site="a"), X),
        ("x.csv", csv(**{"t (s)": TIME, "I (V)": X, "Q (V)": Y}), X + 1j * Y),
        ("x.csv", csv(n=range(6), z=X + 1j * Y), X + 1j * Y),
    ],
)
def test_finds_the_signal(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_array_equal(files.read_recording(tmp_path / name), expected)


def test_only_the_chosen_column_must_be_whole(tmp_path):
    path = tmp_path / "x.csv"
    csv(site="a", left=X, right=[1, None, 2, 0, 3, 1])(path)
    for column in "LEFT", 2:
        np.testing.assert_array_equal(files.read_recording(path, column), X)
    with pytest.raises(ValueError, match="row 3, column `right`: the value is missing"):
        files.read_recording(path, "right")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,5\n3,2\n2,4\n", "several signals: a, b"),
        ("0,51\n-0,25\n0,75\n0,12\n", "several signals"),
        ("site\nnorth\nsouth\n", "no column of numbers"),
        ("v\n1\n3\noverload\n2\n", "row 4, column `v`: 'overload' is not a number"),
    ],
)
def test_says_why_a_table_is_no_recording(tmp_path, text, cause):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        files.read_recording(tmp_path / "x.csv")


def test_an_array_of_three_axes_is_no_recording(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 3, 2)))
    with pytest.raises(ValueError, match=r"shape \[4, 3, 2\]"):
        files.read_recording(tmp_path / "x.npy")
    np.testing.assert_array_equal(files.read_recording(tmp_path / "x.npy", "all"), np.ones(24))


def test_all_joins_the_signals_without_the_times(tmp_path):
    csv(seconds=TIME, left=X, site="a", right=Y)(tmp_path / "x.csv")
    np.testing.assert_array_equal(files.read_recording(tmp_path / "x.csv", "all"), [*X, *Y])


@hypothesis.settings(max_examples=15, derandomize=True, deadline=None)
@hypothesis.given(st.integers(0, 99), st.integers(-20, 20), st.sampled_from(",;\t "), st.booleans())
def test_any_delimited_noise_is_read_back(tmp_path_factory, seed, power, separator, header):
    path = tmp_path_factory.mktemp("recording") / "x.csv"
    noise = np.random.default_rng(seed).standard_cauchy(30) * 10.0**power
    pd.DataFrame({"n": range(30), "v": noise}).to_csv(
        path, sep=separator, header=header, index=False
    )
    np.testing.assert_allclose(files.read_recording(path), noise, rtol=1e-9)


def test_missing_first_sample_is_not_a_row_of_units(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text("I,Q\nNaN,NaN\n1,4\n3,2\n2,5\n")
    with pytest.raises(ValueError, match="row 2, column `I`: the value is missing"):
        files.read_recording(path)
    assert files.read_recording(path, drop_incomplete_rows=True).tolist() == [
        1 + 4j,
        3 + 2j,
        2 + 5j,
    ]
