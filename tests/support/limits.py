"""Lower what an open index's back end says that it can take."""

from dataclasses import replace


def lower_limits(index, monkeypatch, **limits):
    lowered = replace(index._store.limits, **limits)
    monkeypatch.setattr(index._store, "limits", lowered)
    monkeypatch.setattr(index._store._backend, "limits", lowered)
