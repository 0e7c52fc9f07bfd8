import importlib
import sys

import pytest
import tensorflow  # noqa: F401 - a deferred module loads in TensorFlow's `init_scope`.

from tff_air.stack import StackError, stand_ins


@pytest.fixture
def heavy(tmp_path, monkeypatch):
    """The name of a package, with a submodule `part`, that nothing has imported."""
    package = tmp_path / "heavy"
    package.mkdir()
    (package / "__init__.py").write_text("ANSWER = 42")
    (package / "part.py").write_text("PIECE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    yield "heavy"
    for name in ("heavy", "heavy.part"):
        sys.modules.pop(name, None)


def test_a_deferred_module_loads_on_first_use(heavy):
    with stand_ins.standing_in(map(stand_ins.Deferred, [heavy, "heavy.part"])):
        from heavy import part
    assert heavy not in sys.modules
    assert part.PIECE == 7
    assert sys.modules[heavy].ANSWER == 42


def test_a_deferred_module_can_be_used_inside_the_block(heavy):
    with stand_ins.standing_in([stand_ins.Deferred(heavy)]):
        assert importlib.import_module(heavy).ANSWER == 42
    assert "ANSWER" in vars(sys.modules[heavy])


def test_a_loaded_module_is_not_replaced_but_gets_its_deferred_child(heavy):
    real = importlib.import_module(heavy)
    with stand_ins.standing_in(map(stand_ins.Deferred, [heavy, "heavy.part"])):
        assert importlib.import_module(heavy) is real
    assert real.part.PIECE == 7


def test_a_skipped_init_runs_on_a_later_import(heavy):
    with stand_ins.standing_in([stand_ins.package_without_init(heavy)]):
        assert importlib.import_module("heavy.part").PIECE == 7
        assert not hasattr(sys.modules[heavy], "ANSWER")
    assert importlib.import_module(heavy).ANSWER == 42


def test_an_unavailable_module_can_be_inspected_but_not_used():
    module = stand_ins.Unavailable("gone", "It is gone.")
    assert not hasattr(module, "__file__")
    assert "It is gone." in repr(module.some.name)
    with pytest.raises(StackError, match="It is gone"):
        module.some.name()
