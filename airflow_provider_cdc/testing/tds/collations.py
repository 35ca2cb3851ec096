"""Collations as the wire spells them, and the code pages that they imply."""

import struct

from airflow_provider_cdc.testing.contract import DEFAULT_COLLATION
from airflow_provider_cdc.testing.engine import unsupported

# Start of the name: locale id, SQL sort order, codec.
_FAMILIES = {
    "sql_latin1_general_cp1_cs": (0x409, 51, "cp1252"),
    "sql_latin1_general_cp1_": (0x409, 52, "cp1252"),
    "sql_latin1_general_cp437": (0x409, 32, "cp437"),
    "sql_latin1_general_cp850": (0x409, 42, "cp850"),
    "sql_latin1_general_cp1250": (0x409, 82, "cp1250"),
    "sql_latin1_general_cp1251": (0x409, 106, "cp1251"),
    "latin1_general": (0x409, 0, "cp1252"),
    "arabic": (0x401, 0, "cp1256"),
    "chinese_prc": (0x804, 0, "cp936"),
    "chinese_taiwan": (0x404, 0, "cp950"),
    "cyrillic_general": (0x419, 0, "cp1251"),
    "czech": (0x405, 0, "cp1250"),
    "danish_norwegian": (0x406, 0, "cp1252"),
    "finnish_swedish": (0x40B, 0, "cp1252"),
    "french": (0x40C, 0, "cp1252"),
    "greek": (0x408, 0, "cp1253"),
    "hebrew": (0x40D, 0, "cp1255"),
    "japanese": (0x411, 0, "cp932"),
    "korean": (0x412, 0, "cp949"),
    "modern_spanish": (0xC0A, 0, "cp1252"),
    "polish": (0x415, 0, "cp1250"),
    "thai": (0x41E, 0, "cp874"),
    "turkish": (0x41F, 0, "cp1254"),
}
_UTF8 = 1 << 26
_FLAGS = {"ci": 0xD << 20, "cs": 0xC << 20, "ai": 2 << 20, "bin": 1 << 24, "bin2": 1 << 25, "utf8": _UTF8}


def encode_collation(name: str | None) -> bytes:
    name = name or DEFAULT_COLLATION
    for start, (locale, sort_order, _) in _FAMILIES.items():
        if name.lower().startswith(start):
            flags = sum(_FLAGS.get(word, 0) for word in name.lower().split("_"))
            version = 2 << 28 if "_100_" in name else 0
            return struct.pack("<IB", locale | flags | version, sort_order)
    raise unsupported(f"the collation {name}")


def codec(collation: bytes) -> str:
    info, sort_order = struct.unpack("<IB", collation)
    if info & _UTF8:
        return "utf-8"
    return next((name for *key, name in _FAMILIES.values() if key == [info & 0xFFFFF, sort_order]), "cp1252")
