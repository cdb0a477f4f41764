"""Why an op type has no converter."""

from __future__ import annotations

from ge.errors import quote

_REASONS = {
    "image files are not decoded": "ImageDecoder",
    "text is not supported": (
        "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
    ),
}
REFUSED = {op_type: reason for reason, names in _REASONS.items() for op_type in names.split()}


def reason_for(domain: str, op_type: str) -> str:
    if domain == "com.microsoft":
        return f"this op type of the domain {quote(domain)} is not supported"
    if domain:
        return f"the domain {quote(domain)} is not supported"
    return REFUSED.get(op_type, "this op type is not supported")
