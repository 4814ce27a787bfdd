"""A list comes out the same wherever its chunks end."""

import json

import pytest

from admission.cluster.long_lists import ListDecoder

ITEMS = [{"name": 'a"items":[{', "items": [{}]}, {"name": "é🚀", "text": "}, {"}, {}]
METADATA = {"resourceVersion": "7"}


def decode(body, size):
    decoder = ListDecoder()
    items = [item for at in range(0, len(body), size) for item in decoder.feed(body[at : at + size])]
    return items, decoder.envelope()


@pytest.mark.parametrize("items", [ITEMS, [], None])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("custom", [False, True], ids=["metadata first", "metadata last"])
def test_any_chunks(items, indent, custom):
    whole = {"metadata": METADATA, "items": items}
    body = json.dumps(whole, indent=indent, sort_keys=custom, ensure_ascii=False).encode()
    for size in range(1, len(body) + 1):
        assert decode(body, size) == (items or [], whole | {"items": items and []})


def test_a_list_that_is_cut_off_is_never_taken_for_whole():
    body = json.dumps({"metadata": METADATA, "items": ITEMS}).encode()
    for end in range(len(body)):
        with pytest.raises(json.JSONDecodeError):
            decode(body[:end], 7)
