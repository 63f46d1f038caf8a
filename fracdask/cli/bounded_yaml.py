"""Read a job file's YAML, at a cost that its aliases and merge keys cannot multiply."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from fracdask.errors import InputError
from fracdask.files.tables.text import reading

LARGEST_BYTES = 2**20
DEEPEST_NESTING = 20
MOST_VALUES = 200_000
MOST_CHARACTERS = 2**24
# What sets one value off from the next.
VALUE_MARK = re.compile(rb",|[-:]\s")


def load_yaml(path: Path) -> Any:
    with reading(path):
        with open(path, "rb") as file:
            text = file.read(LARGEST_BYTES + 1)
        if len(text) > LARGEST_BYTES:
            raise InputError(
                f"{path} is over the 1 MiB limit for a job file. Put long lists in files."
            )
        if len(VALUE_MARK.findall(text)) > MOST_VALUES:  # parsing so many takes seconds
            raise InputError(f"{path} has over {MOST_VALUES:,} values. Put long lists in files.")
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = DEEPEST_NESTING
        try:
            root = yaml.compose(text)
            if root is None:
                return None
            _check_expanded_size(root, path)
            return yaml.constructor.construct_document(root)
        except YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {_without_values(error)}.") from None


def _without_values(error: YAMLError) -> str:
    """The library quotes the offending line, which may hold a credential."""
    if not isinstance(error, MarkedYAMLError):
        return "it is not UTF-8 text"
    problem = str(error.problem).partition(" with value")[0]
    return problem + (f", at line {error.problem_mark.line + 1}" if error.problem_mark else "")


def _check_expanded_size(root: Node, path: Path) -> None:
    """Aliases let a small file stand for a huge or endless one, which merging would build."""
    waiting, values, characters = [root], 0, 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            values += len(node.value)
            waiting.extend(chain(*node.value) if isinstance(node, MappingNode) else node.value)
        if values > MOST_VALUES or characters > MOST_CHARACTERS:
            raise InputError(
                f"{path} expands to over {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters. "
                "Check its aliases and merge keys."
            )
