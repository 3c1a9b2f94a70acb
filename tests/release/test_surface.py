"""A program written against a release keeps working. Additions pass; a release's snapshot is never edited."""

import json

import pytest

from tests.release.surface import describe
from tests.support import DATA


@pytest.fixture(params=["surface-1", "surface-2"])
def release(request):
    return json.loads((DATA / f"{request.param}.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def current():
    return describe(inherited=True)


class Signature:
    def __init__(self, items):
        self.defaults = {}  # None where the parameter is required.
        self.positional = []
        self.unnamed = []
        self.has_args = "*args" in items
        self.has_kwargs = any(item.startswith("**") for item in items)
        keywords_only = False
        for item in items:
            name, _, default = item.partition("=")
            if item == "/":
                self.unnamed = list(self.positional)
            elif item.startswith("*"):
                keywords_only = True
            else:
                self.defaults[name] = default or None
                if not keywords_only:
                    self.positional.append(name)

    def accepts(self, keyword):
        return keyword in self.defaults and keyword not in self.unnamed


def breaks(released, now):
    old = Signature(released)
    new = Signature(now)
    matched = set()
    for name, default in old.defaults.items():
        if name in old.unnamed:  # Callers cannot tell if it is renamed.
            matched.update(new.positional[old.positional.index(name) :][:1])
            if len(new.positional) <= old.positional.index(name):
                yield f"{name} is gone"
            continue
        matched.add(name)
        if not new.accepts(name):
            yield f"{name} is gone"
        elif name in old.positional and new.positional[old.positional.index(name) :][:1] != [name]:
            yield f"{name} has moved"
        elif default is not None and new.defaults[name] != default:
            yield f"the default of {name} was {default}, and is {new.defaults[name]}"
    for name, default in new.defaults.items():
        if default is None and name not in matched:
            yield f"{name} is new and required"
    if old.has_args and not new.has_args:
        yield "*args is gone"
    if "**kwargs" in released and not new.has_kwargs:  # A framework's own arguments, unlike our `**options`.
        yield "**kwargs is gone"


def test_nothing_is_gone(release, current):
    gone = []
    for table in ("has", "takes"):
        gone += [name for name in release[table] if name not in current[table]]
    for name, facts in release["has"].items():
        gone += [f"{name}: {fact}" for fact in facts if fact not in current["has"].get(name, facts)]
    assert not gone, "\n".join(gone)


def test_every_call_means_what_it_did(release, current):
    broken = []
    for name, released in release["takes"].items():
        broken += [f"{name}: {reason}" for reason in breaks(released, current["takes"].get(name, released))]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("release", ["surface-1"], indirect=True)  # Later ones list their options under `takes`.
def test_every_option_is_still_accepted(release, current):
    refused = []
    for name, keywords in release["options"].items():
        now = Signature(current["takes"][name])
        refused += [f"{name}: {each}" for each in keywords if not (now.accepts(each) or now.has_kwargs)]
    assert not refused, "\n".join(refused)
