"""What a handler can ask of the SDK, one kind a file. Each is an `Effect`, and goes through `perform`."""
