"""Split a provider's server-sent events out of the bytes that arrive."""


class EventStream:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = False

    def feed(self, chunk: bytes) -> list[tuple[bytes, bool]]:
        """Return each event that `chunk` completes, as its data and whether it is an error. No bytes mean the end."""
        self._unfinished.append(chunk or b"\n\n")
        if chunk and b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]

        events = []
        for line in lines:
            if not line or line == b"\r":
                if self._data:
                    events.append((b"\n".join(self._data), self._is_error))
                self._data, self._is_error = [], False
                continue
            field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            value = value.strip()
            if field in (b"data", b"error") and value:  # Older llama.cpp servers have an `error:` field.
                self._data.append(value)
            if field == b"error" or (field == b"event" and value == b"error"):
                self._is_error = True
        return events
