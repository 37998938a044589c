"""The JSON Schemas in manifests/. Run as a module, it writes them again."""

import json

import msgspec

from exporter.adapters.spec import vocabulary
from exporter.adapters.spec.document import VERSION, Entry, Spec
from exporter.release.manifest import Manifest
from tests.support import ROOT

ROLE = {"anyOf": [{"type": kind} for kind in ("string", "number", "array", "null")]}


def _own(record):
    schema = msgspec.json.schema(record)
    return schema["$defs"][record.__name__]


def _entries():
    """Beside the common keys, an entry has its operation's settings and the roles of its weights."""
    names = {}
    for name, word in vocabulary.words().items():
        names.setdefault(word._replace(kind=None), []).append(name)
    for word, listed in names.items():
        own = _own(word.record)
        known = own["properties"] | _own(vocabulary.Stacking)["properties"] | dict.fromkeys(word.roles, ROLE)
        yield {
            "description": own["description"],
            "properties": {"op": {"enum": listed}} | {key: known[key] for key in word.settings},
            "required": [key for key in own["required"] if key not in ("kind", "epsilon")],
        }


def _spec():
    schema = msgspec.json.schema(Spec)
    document, entry = schema["$defs"]["Spec"], schema["$defs"][Entry.__name__]
    document["properties"]["version"] = {"const": VERSION}
    document["required"] = ["version", *document["required"]]
    del entry["properties"]["settings"], entry["additionalProperties"]
    entry |= {"oneOf": list(_entries()), "unevaluatedProperties": False}
    return schema


def generated():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = {"manifest": msgspec.json.schema(Manifest), "spec": _spec()}
    as_json = json.loads(json.dumps(schemas))  # in which a tuple is a list
    return {ROOT / "manifests" / f"{name}.schema.json": dialect | schema for name, schema in as_json.items()}


if __name__ == "__main__":
    for path, schema in generated().items():
        path.write_text(json.dumps(schema, indent=2) + "\n")
