import weakref

import pytest

import ge
from ge.session import lazy_model


@pytest.fixture
def compiles(monkeypatch):
    """A weak reference to each model that a run has compiled."""
    made = []

    def recording(*arguments):
        made.append(weakref.ref(model := ge.Model(*arguments)))
        return model

    monkeypatch.setattr(lazy_model, "Model", recording)
    return made
