"""Every public parameter has a type and a description."""

import inspect
import types
import typing

import griffe
import pytest

from tests.release.surface import PROTOCOLS, exported, is_ours, members, parameters, returned, unpacked


def public_calls():
    calls = {}
    for name, thing in (exported() | returned()).items():
        if inspect.isclass(thing) or inspect.isfunction(thing):
            calls[name] = thing
        if inspect.isclass(thing):
            for attribute, member in members(thing).items():
                if inspect.isfunction(member) and attribute not in PROTOCOLS:
                    calls[f"{name}.{attribute}"] = member
    return {name: call for name, call in calls.items() if parameters(call)}


def is_untyped(annotation):
    if typing.get_origin(annotation) in (typing.Union, types.UnionType, typing.Required, typing.NotRequired):
        return any(map(is_untyped, typing.get_args(annotation)))
    return annotation in (typing.Any, "Any", inspect.Parameter.empty)


def described(thing):
    """The names under `Args:` or, since a class's fields are its parameters, `Attributes:`."""
    texts = [thing.__doc__]
    if inspect.isclass(thing) and is_ours(thing.__init__):
        texts.append(thing.__init__.__doc__)
    kinds = ("parameters", "other parameters", "attributes")
    names = set()
    for text in filter(None, texts):
        for section in griffe.Docstring(text).parse("google", warnings=False):
            if section.kind.value in kinds:
                names.update(each.name.lstrip("*") for each in section.value if each.description.strip())
    return names


CALLS = public_calls()


@pytest.mark.parametrize("name", CALLS)
def test_each_parameter_is_typed_and_described(name):
    names = described(CALLS[name])
    faults = []
    for parameter in parameters(CALLS[name]):
        annotations = {parameter.name: parameter.annotation}
        known = names
        if keys := unpacked(parameter):
            annotations = keys.__annotations__
            # Its keys are described here or on the TypedDict, unless `**options` names the call that takes them.
            known = set(annotations) if parameter.name in names else names | described(keys)
        elif parameter.kind is parameter.VAR_KEYWORD and parameter.name == "options":
            faults.append("**options is not an Unpack[TypedDict]")
        for each, annotation in annotations.items():
            if is_untyped(annotation):
                faults.append(f"{each} has no type")
            if each not in known:
                faults.append(f"{each} is not described")
    assert not faults, ", ".join(faults)
