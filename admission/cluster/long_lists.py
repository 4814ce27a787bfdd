"""Decodes a list's items as they arrive. Decoded whole, all of a cluster's pods would take a gigabyte."""

import codecs
import json
import re

from admission.model.keys import Json

_ITEMS = re.compile(r'"items"\s*:\s*\[')
_NEXT_ITEM = re.compile(r"[\s,]*(?=\{)")
_DECODER = json.JSONDecoder()


class ListDecoder:
    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._head: str | None = None  # all that comes before the first item
        self._rest = ""

    def feed(self, chunk: bytes) -> list[Json]:
        """The items that this completes."""
        text, items, at = self._rest + self._utf8.decode(chunk), [], 0
        if self._head is None and (opening := _ITEMS.search(text)):
            self._head, at = text[: opening.end()], opening.end()
        while self._head is not None and (item_start := _NEXT_ITEM.match(text, at)):
            try:
                item, at = _DECODER.raw_decode(text, item_start.end())
            except ValueError:
                break  # It is not all here yet, or else `envelope` will fail.
            items.append(item)
        self._rest = text[at:]
        return items

    def envelope(self) -> Json:
        """The list without the items that `feed` has returned. Raises ValueError if it is not whole."""
        envelope: Json = json.loads((self._head or "") + self._rest)
        return envelope
