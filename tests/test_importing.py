import gc
import sys
import types
import weakref

import pytest

from jaxreg.importing import collector_paused


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def load(monkeypatch):
    def load_a_module():
        with collector_paused():
            assert not gc.isenabled()
            monkeypatch.setitem(sys.modules, "newly_loaded", types.ModuleType("newly_loaded"))

    yield load_a_module
    gc.unfreeze()
    gc.enable()


def test_garbage_from_before_an_import_is_still_collected(load):
    garbage = weakref.ref(Cycle())
    load()
    gc.collect()
    assert gc.isenabled() and garbage() is None


def test_a_collector_that_was_off_stays_off(load):
    gc.disable()
    load()
    assert not gc.isenabled()


def test_what_the_user_froze_stays_frozen(load):
    gc.freeze()
    load()
    assert gc.get_freeze_count() > 10_000
