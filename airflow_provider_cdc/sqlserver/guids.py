"""GUIDs travel as their 16 bytes, since formatting them is a fifth of what a driver spends on a typical row."""

import numpy as np
import pyarrow as pa

# The first three groups are stored with their lowest byte first.
_WRITTEN_ORDER = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15]
_DIGITS = np.frombuffer(bytes(range(256)).hex().upper().encode(), np.uint16)
_GROUPS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))


def guid_text(raw: pa.Array) -> pa.Array:
    """As the server writes them, in upper case."""
    fixed = raw.fill_null(bytes(16)).cast(pa.binary(16))
    stored = np.frombuffer(fixed.buffers()[1], np.uint8, len(raw) * 16, fixed.offset * 16).reshape(-1, 16)
    digits = _DIGITS.take(stored.take(_WRITTEN_ORDER, axis=1)).view(np.uint8)
    text = np.full((len(raw), 36), ord("-"), np.uint8)
    for dashes, (start, end) in enumerate(_GROUPS):
        text[:, start + dashes : end + dashes] = digits[:, start:end]
    buffers = raw.is_valid().buffers()[1], pa.py_buffer(np.arange(len(raw) + 1) * 36), pa.py_buffer(text)
    return pa.Array.from_buffers(pa.large_string(), len(raw), list(buffers))
