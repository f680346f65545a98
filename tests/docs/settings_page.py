"""Writes docs/settings.md from the settings' own descriptions: `python -m tests.docs.settings_page`."""

import json
from typing import Literal, get_args, get_origin

from slatewise.settings import Section, Settings
from tests.needs import ROOT

PAGE = ROOT / "docs" / "settings.md"
INTRODUCTION = """# Settings

Settings live in `slatewise.toml`. A variable such as `SLATEWISE_KAFKA__BROKERS` overrides a key, with
`__` between the levels. Relative paths start at the workspace. An unknown key is an error. Workers read the
settings once, when they start.
"""


def rows(section, prefix=""):
    for name, field in section.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        if inner and not field.description:
            yield from rows(inner[0], prefix + name + "[]" * (get_origin(field.annotation) is list) + ".")
            continue
        choices = [
            f"`{choice}`" for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)
        ]
        meaning = " ".join(field.description.split()) + (
            f" Choices: {', '.join(choices)}." if choices else ""
        )
        unset = field.is_required() or inner or field.default is None
        default = "" if unset else f"`{json.dumps(field.default, default=str)}`"
        yield f"| `{prefix}{name}` | {default} | {meaning} |\n"


def page():
    tables = [
        f"\n## `[{name}]`\n\n| Key | Default | Meaning |\n| --- | --- | --- |\n"
        + "".join(rows(field.annotation))
        for name, field in Settings.model_fields.items()
        if name != "format"
    ]
    return INTRODUCTION + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page())
