"""`atc`, the model converter of Ascend's toolkit. `ge env` puts it on the path; see docs/atc.md."""
