"""Reads a file of Kubernetes objects, as `kubectl apply -f` would."""

from collections.abc import Iterator
from typing import Any

import yaml

from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, which is what a forgotten `---` looks like, and drops a null."""
        seen: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{quoted(key.value)} is repeated; remove one, or put --- between two objects"
                raise InvalidField(f"line {key.start_mark.line + 1}", problem)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items() if value is not None}


for _tag in ("timestamp", "value"):  # kubectl reads a date, and a lone =, as text.
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_objects(text: str) -> Iterator[tuple[str, Json]]:
    """Each with its place in the file. Raises InvalidField."""
    try:
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except InvalidField:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "the file"
        if "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            problem = f"{problem}; replace the no-break space in line {line} with a plain one"
        raise InvalidField(where, f"is not YAML: {problem}") from error
    for number, document in enumerate(documents, 1):
        is_list = isinstance(document, dict) and isinstance(document.get("items"), list)
        for each in document["items"] if is_list else [document]:
            place = f"document {number}"
            if not isinstance(each, dict) or not {"apiVersion", "kind"} <= each.keys():
                raise InvalidField(place, "is not a Kubernetes object; give it an apiVersion and a kind")
            yield place, each
