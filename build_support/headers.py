"""Reads the ABI out of include/, so that nothing else has to repeat it.

The headers keep to a plain style, which a few patterns are enough to read: the C preprocessor is
used only for constants, guards, `#pragma pack` and `#ifdef __cplusplus`.
"""

import re
from pathlib import Path
from typing import NamedTuple

INCLUDE = Path("include")
ASCENDCL = INCLUDE / "acl"  # another library's, and no part of the drivers' ABI
_CPLUSPLUS = re.compile(r"^#ifdef __cplusplus\n.*?(?:^#else\n(.*?))?^#endif\n", re.M | re.S)
_PROTOTYPE = re.compile(r"^RTS_API ([\w ]+[ *])(\w+)\((.*?)\);", re.M | re.S)
_CONSTANT = re.compile(r"^#define (\w+) (\d\w*)", re.M)
_PACKED = re.compile(r"#pragma pack\((?:push, 1|pop)\)")


class Function(NamedTuple):
    result: str
    name: str
    parameters: str

    @property
    def arguments(self) -> str:
        """The parameters' names, as a call that passes them on would list them."""
        if self.parameters == "void":
            return ""
        return ", ".join(re.findall(r"(\w+)(?:,|$)", self.parameters))

    @property
    def is_extension(self) -> bool:
        return self.name.startswith("ge")


def _in_include_order() -> list[Path]:
    ordered: list[Path] = []

    def visit(path: Path) -> None:
        if path not in ordered:
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.M):
                visit((path.parent / name).resolve())
            ordered.append(path)

    for path in sorted(INCLUDE.resolve().rglob("*.h")):
        if not path.is_relative_to(ASCENDCL.resolve()):
            visit(path)
    return ordered


def _as_c(path: Path) -> str:
    text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S).replace("\\\n", "")
    text = _CPLUSPLUS.sub(lambda match: match[1] or "", text)
    text = re.sub(r"^static inline .*?^}", "", text, flags=re.M | re.S)
    return text.replace("__extension__", "")


def _source() -> str:
    return "\n".join(map(_as_c, _in_include_order()))


def includes() -> str:
    root = INCLUDE.resolve()
    return "".join(f'#include "{path.relative_to(root)}"\n' for path in _in_include_order())


def functions() -> list[Function]:
    return [
        Function(result, name, " ".join(parameters.split()))
        for result, name, parameters in _PROTOTYPE.findall(_source())
    ]


def _table_members(extensions: bool) -> str:
    members = [f for f in functions() if f.is_extension == extensions]
    return "".join(f"{f.result}(*{f.name})({f.parameters});\n" for f in members) + "...;"


def declarations() -> list[tuple[str, bool]]:
    """The types and constants as cffi takes them: pieces of text, and whether each is packed."""
    text = _PROTOTYPE.sub("", _source())
    text = re.sub(r"^#(?!pragma|define \w+ \d).*", "", text, flags=re.M)
    text = _CONSTANT.sub(lambda match: f"#define {match[1]} {match[2].rstrip('U')}", text)
    text = text.replace("GE_RT_FUNCTIONS(GE_TABLE_MEMBER)", _table_members(False))
    text = text.replace("GE_EXTENSION_FUNCTIONS(GE_TABLE_MEMBER)", _table_members(True))
    return [(piece, index % 2 == 1) for index, piece in enumerate(_PACKED.split(text))]
