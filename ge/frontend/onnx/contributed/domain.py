"""What the converters of this domain share."""

from __future__ import annotations

from ge.errors import UnsupportedError, quote

DOMAIN = "com.microsoft::"


def refuse_if_set(**attributes: object) -> None:
    """For attributes that exporters spell out, but that are understood only when they are off."""
    for name, is_set in attributes.items():
        if is_set:
            raise UnsupportedError(f"the attribute {quote(name)} is supported only when it is off")
