import gzip

import pytest

from tff_air.simulation.speeches import read_speeches, words

PLAY = """\
First Citizen:
Hear me speak:
Stay:
we know't.

ALL:
Speak, café.

Ghost of a King:

First Citizen:
Away!
"""
SPEECHES = {
    "First Citizen": ["Hear me speak:\nStay:\nwe know't.", "Away!"],
    "ALL": ["Speak, café."],
    "Ghost of a King": [],
}
SAVED = {
    "clean": PLAY.encode(),
    "windows": PLAY.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": PLAY.encode("utf-16"),
    "gzip": gzip.compress(PLAY.encode()),
    "title": ("CORIOLANUS\nby William Shakespeare\n\n" + PLAY).encode(),
    "indented": PLAY.replace("\n", " \n\t").encode(),
    "double spaced": PLAY.replace("\n", "\n\n").encode(),
    "more empty lines": PLAY.replace("\n\n", "\n\n\n").encode(),
}


def test_code_page_must_be_given(tmp_path):
    (tmp_path / "play.txt").write_text(PLAY, "cp1252")
    with pytest.raises(ValueError, match=r"play\.txt, line 7: .*`encoding`"):
        read_speeches(tmp_path / "play.txt")
    assert read_speeches(tmp_path / "play.txt", encoding="cp1252") == SPEECHES


@pytest.mark.parametrize("way", SAVED)
def test_a_play_as_people_save_it(tmp_path, way):
    (tmp_path / "play.txt").write_bytes(SAVED[way])
    assert read_speeches(tmp_path / "play.txt") == SPEECHES


def test_a_speech_on_its_speakers_line(tmp_path):
    (tmp_path / "play.txt").write_text("ROMEO: Peace: go.\nBe still: now.\nJULIET: Ay me!\n")
    assert read_speeches(tmp_path) == {
        "ROMEO": ["Peace: go.\nBe still: now."],
        "JULIET": ["Ay me!"],
    }


def test_a_folders_plays_are_joined_in_order(tmp_path):
    (tmp_path / "b.TXT").write_text("ALL:\nTwo.\n")
    (tmp_path / "a.txt").write_text("ALL:\nOne.\n")
    (tmp_path / "._a.txt").write_bytes(b"\0\5")
    assert read_speeches(tmp_path) == {"ALL": ["One.", "Two."]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no speech"),
        (b"a,b\n1,2\n", "holds no speech"),
        (b"PK\3\4\0\0\0\xff\x81", "not plain text"),
        (b"Nurse:\nGo.\nPage:\nNo.\n", "`Page:` may be a speaker"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "play.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"play\.txt.*{cause}"):
        read_speeches(tmp_path)


def test_words():
    assert words("हिन्दी भाषा") == ["हिन्दी", "भाषा"]
    assert words("'Tis so--we KNOW’T, o'er-hasty Café 3!") == (
        ["tis", "so", "we", "know't", "o'er", "hasty", "café", "3"]
    )


def test_shakespeare_loses_no_word(shared_data):
    speeches = read_speeches(shared_data / "shakespeare")
    blocks = (shared_data / "shakespeare/input.txt").read_text().split("\n\n")
    spoken = [word for block in blocks for word in words(block.strip().partition("\n")[2])]
    assert len(speeches) == 309
    assert sorted(w for said in speeches.values() for w in words(" ".join(said))) == sorted(spoken)
