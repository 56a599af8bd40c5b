"""NEXMark's events on a schedule, from an open-loop source in Python."""
