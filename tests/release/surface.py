"""Describe the public surface as data. Run on a release's code, it prints that release's snapshot.

In a snapshot, `has` lists what callers can read or use. `takes` lists what they can pass, written like a Python
signature. Release 1's also has `options`: the keywords behind each of its untyped `**options`.
"""

import dataclasses
import dis
import enum
import functools
import importlib
import inspect
import json
import re
import tempfile
import typing
from pathlib import Path

import numpy as np
import typer
from fastapi.testclient import TestClient
from pydantic import BaseModel

import colpali_rag
from colpali_rag.cli import app
from colpali_rag.distributed import add_with_ray
from colpali_rag.service import ServiceConfig, create_app

PACKAGES = ("colpali_rag", "llamaindex_colpali", "langchain_colpali")
PROTOCOLS = ("__enter__", "__exit__", "__str__")
Parameter = inspect.Parameter


def exported():
    """Each public function and class, by the name that users import."""
    found = {"colpali_rag.distributed.add_with_ray": add_with_ray}
    for package in (*PACKAGES, "colpali_rag.service"):
        module = importlib.import_module(package)
        for name in module.__all__:
            found[f"{package}.{name}"] = getattr(module, name)
    return found


def returned():
    """Classes that callers are handed without importing them, so that their own names are free to change."""
    (entry,) = typing.get_args(typing.get_type_hints(colpali_rag.Report)["added"])
    encoder = typing.get_type_hints(colpali_rag.load_encoder)["return"]
    return {"Report.added[0]": entry, "load_encoder()": encoder, "load_encoder().info": hints_of(encoder)["info"]}


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


def hints_of(cls):
    """The annotated attributes that this project declares, without a framework's."""
    hints = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        hints |= inspect.get_annotations(base)
    return {name: hint for name, hint in hints.items() if not name.startswith("_") and name != "model_config"}


def members(cls, inherited=False):
    """Public methods and properties. A framework's are left out unless `inherited`."""
    found = {}
    for base in reversed(cls.__mro__[:-1]):
        if inherited or is_ours(base):
            for name, member in vars(base).items():
                if not name.startswith("_") or name in PROTOCOLS:
                    found[name] = getattr(member, "__func__", member)
    found.pop("model_post_init", None)  # Pydantic writes it.
    kinds = property | functools.cached_property
    return {name: each for name, each in found.items() if inspect.isfunction(each) or isinstance(each, kinds)}


def parameters(thing):
    """What a call takes, without `self` or `cls`."""
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        found = []
        for name in hints_of(thing):
            field = thing.model_fields[name]
            default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
            found.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=field.annotation))
        return found
    function = thing.__init__ if inspect.isclass(thing) else thing
    if inspect.isclass(thing) and not (is_ours(function) or dataclasses.is_dataclass(thing)):
        return []
    return [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]


def unpacked(parameter):
    """The TypedDict of `**options: Unpack[...]`, if that is what this is."""
    if typing.get_origin(parameter.annotation) is typing.Unpack:
        return typing.get_args(parameter.annotation)[0]
    return None


def _signature(thing):
    items = []
    given = parameters(thing)
    for each in given:
        if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and "*" not in items:
            items.append("*")
        if keys := unpacked(each):
            items += [name if name in keys.__required_keys__ else f"{name}=<unset>" for name in keys.__annotations__]
        elif each.kind is each.VAR_KEYWORD:
            items.append(f"**{each.name}")
        elif each.kind is each.VAR_POSITIONAL:
            items += ["*args", "*"]
        elif each.default is each.empty:
            items.append(each.name)
        else:
            items.append(f"{each.name}={_default(thing, each)}")
    if unnamed := sum(each.kind is each.POSITIONAL_ONLY for each in given):
        items.insert(unnamed, "/")
    return items


def _default(owner, parameter):
    if repr(parameter.default) == "<factory>":
        return repr(owner.__dataclass_fields__[parameter.name].default_factory())
    if inspect.isclass(parameter.default):
        return "<class>"
    return repr(parameter.default)


def _describe_class(name, cls, surface, inherited):
    facts = list(hints_of(cls))
    if is_ours(cls.__init__) and not dataclasses.is_dataclass(cls):
        stored = [each.argval for each in dis.get_instructions(cls.__init__) if each.opname == "STORE_ATTR"]
        facts += [each for each in stored if not each.startswith("_")]
    public = exported().values()
    for base in cls.__mro__[1:-1]:
        is_direct = base in cls.__bases__ and not is_ours(base) and base.__module__ not in ("abc", "typing")
        if inherited or is_direct or base in public or base.__module__ == "builtins":
            facts.append(f"is {base.__name__}")
    for attribute, member in members(cls, inherited).items():
        if not inspect.isfunction(member):
            facts.append(attribute)
            continue
        prefix = "async " if inspect.iscoroutinefunction(member) else ""
        if isinstance(inspect.getattr_static(cls, attribute), classmethod | staticmethod):
            prefix += "class."
        facts.append(f"{prefix}{attribute}()")
        if attribute not in PROTOCOLS:
            surface["takes"][f"{name}.{attribute}"] = _signature(member)
    surface["has"][name] = list(dict.fromkeys(facts))


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [each.value for each in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in _choices(each)]


def _describe_commands(surface):
    variables = set()
    for name, command in typer.main.get_command(app).commands.items():
        arguments = []
        flags = []
        facts = []
        for each in command.params:
            default = "" if each.required else f"={json.dumps(each.default, default=str)}"
            if each.param_type_name == "argument":
                arguments.append(f"<{len(arguments) + 1}{'...' if each.nargs == -1 else ''}>{default}")
                continue
            for flag in each.opts + each.secondary_opts:
                flags.append(f"{flag}{default}")
                facts += [f"{flag} {choice}" for choice in _choices(each.type_descriptor.annotation)]
                if each.envvar:
                    variables.add(each.envvar)
                    facts.append(f"{flag} ${each.envvar}")
                if each.is_flag:
                    facts.append(f"{flag} alone")
        surface["takes"][f"colpali-rag {name}"] = [*arguments, "*", *flags]
        surface["has"][f"colpali-rag {name}"] = facts
    sources = Path(colpali_rag.__file__).parent.rglob("*.py")
    code = "".join(path.read_text(encoding="utf-8") for path in sources)
    variables.update(re.findall(r'"((?:COLPALI_RAG|OPENAI)_[A-Z_]+)"', code))
    surface["has"]["environment"] = sorted(variables)


class _Encoder:
    def encode_pages(self, images):
        return [np.ones((1, 8)) for _ in images]

    def encode_queries(self, texts):
        return [np.ones((1, 8)) for _ in texts]


def _resolve(schema, api):
    if "$ref" in schema:
        return api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema


def _fields(schema, api, prefix=""):
    schema = _resolve(schema, api)
    found = []
    for inner in schema.get("anyOf", ()):
        found += _fields(inner, api, prefix)
    if "items" in schema:
        found += _fields(schema["items"], api, prefix)
    for name, inner in schema.get("properties", {}).items():
        found += [prefix + name, *_fields(inner, api, f"{prefix}{name}.")]
    return found


def _input(name, schema, required):
    return name if required else f"{name}={json.dumps(schema.get('default'))}"


def _describe_route(route, api):
    takes = ["*"]
    has = []
    for each in route.get("parameters", ()):
        takes.append(_input(f"{each['in']}.{each['name']}", each["schema"], each.get("required")))
    for kind, content in route.get("requestBody", {}).get("content", {}).items():
        has.append(f"accepts {kind}")
        body = _resolve(content["schema"], api)
        for name, schema in body["properties"].items():
            takes.append(_input(f"body.{name}", schema, name in body.get("required", ())))
    for status, response in route["responses"].items():
        if status.startswith("2"):
            for kind, content in response.get("content", {}).items():
                has += [f"{status} {kind}", *_fields(content.get("schema", {}), api)]
    return takes, has


def _describe_service(surface):
    with tempfile.TemporaryDirectory() as folder, colpali_rag.PageIndex(folder, model=_Encoder()) as index:
        surface["has"]["PageIndex.info()"] = list(index.info())
        service = create_app(index, ServiceConfig(api_key="key"))
        with TestClient(service, headers={"Authorization": "Bearer key"}) as client:
            api = client.get("/openapi.json").json()
            for path, methods in api["paths"].items():
                for method, route in methods.items():
                    name = f"{method.upper()} {path}"
                    surface["takes"][name], surface["has"][name] = _describe_route(route, api)
            for path in ("/info", "/model", "/health"):  # Their schemas name no fields.
                surface["has"][f"GET {path}"] += list(client.get(path).json())
            surface["has"]["GET /"] = [str(client.get("/").status_code)]


def describe(inherited=False):
    """With `inherited`, what a framework's base class supplies counts too, so that an override can be dropped."""
    surface = {"has": {}, "takes": {}}
    for name, thing in exported().items():
        if inspect.isclass(thing):
            _describe_class(name, thing, surface, inherited)
        if inspect.isclass(thing) or inspect.isfunction(thing):
            surface["takes"][name] = _signature(thing)
    for name, cls in returned().items():
        _describe_class(name, cls, surface, inherited)
    _describe_commands(surface)
    _describe_service(surface)
    return surface


def dumps(surface):
    """JSON with one line for each name."""
    tables = []
    for title, table in surface.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(items)}" for name, items in table.items())
        tables.append(f' "{title}": {{\n{lines}\n }}')
    return "{\n" + ",\n".join(tables) + "\n}"


if __name__ == "__main__":
    print(dumps(describe()))
