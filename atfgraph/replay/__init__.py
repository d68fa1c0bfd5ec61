"""Make a handler that runs again take the path that it took before. See docs/replay.md.

The `Scheduler` stands between a handler and the event loop. It writes the calls that the handler issues and the inputs
that it is given to a `Tape`. In a later pass, a `Replay` holds the handler to the `History` that was read from that
tape. Nothing here knows what a call does, or where a tape is kept.
"""
