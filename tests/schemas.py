"""The JSON Schemas in manifests/. Run as a module, it writes them again."""

import json

import msgspec

from exporter.adapters.spec.spec import Spec
from exporter.release.manifest import Manifest
from tests.support import ROOT


def generated():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        ROOT / "manifests" / f"{name}.schema.json": dialect | msgspec.json.schema(kind)
        for name, kind in (("manifest", Manifest), ("spec", Spec))
    }


if __name__ == "__main__":
    for path, schema in generated().items():
        path.write_text(json.dumps(schema, indent=2) + "\n")
