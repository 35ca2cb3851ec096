"""Extended Events: the CDC events, sessions, and the ring buffer and event file targets."""
