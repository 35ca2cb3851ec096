"""A TDS 7.4 server, after Microsoft's MS-TDS specification, for any ``Engine``."""
