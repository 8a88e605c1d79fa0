"""Nova's provider.yaml: custom inventories and traits that the operator adds to a host's nodes.

The files are read once, when the daemon starts. What they add is reported like the driver's own, so it is removed from
Placement when it is removed from them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import yaml
from oslo_config import cfg
from oslo_utils import uuidutils

from wharfinger.common.config import files, loading
from wharfinger.common.errors import SetupError
from wharfinger.common.model import LARGEST_AMOUNT, LARGEST_RATIO, Amount, Inventory, Name, Node

OPTION = "[compute] provider_config_location"
EVERY_NODE = "$COMPUTE_NODE"

Positive = Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)]


class _Inventory(msgspec.Struct, forbid_unknown_fields=True):
    total: Positive
    reserved: Amount = 0
    min_unit: Positive = 1
    max_unit: Positive = LARGEST_AMOUNT
    step_size: Positive = 1
    allocation_ratio: Annotated[float, msgspec.Meta(ge=0, le=LARGEST_RATIO)] = 1.0

    def __post_init__(self) -> None:
        if self.reserved > self.total:
            raise ValueError("reserved must not be more than total")


class _Inventories(msgspec.Struct):
    additional: list[dict[str, _Inventory]] = []


class _Traits(msgspec.Struct):
    additional: list[str] = []


class _Identification(msgspec.Struct, forbid_unknown_fields=True):
    uuid: str | None = None
    name: Name | None = None

    def __post_init__(self) -> None:
        if (self.uuid is None) == (self.name is None):
            raise ValueError("Expected either uuid or name")
        if self.uuid not in (None, EVERY_NODE) and not (uuidutils.is_uuid_like(self.uuid) and len(self.uuid) == 36):
            raise ValueError(f"uuid must be a UUID or {EVERY_NODE}")


class _Provider(msgspec.Struct):
    identification: _Identification
    inventories: _Inventories = msgspec.field(default_factory=_Inventories)
    traits: _Traits = msgspec.field(default_factory=_Traits)


class _Meta(msgspec.Struct):
    # YAML reads 1.0 without quotes as a number.
    schema_version: str | float


class _Header(msgspec.Struct):
    meta: _Meta


class _File(_Header):
    providers: list[_Provider] = []


class Addition(NamedTuple):
    path: Path
    inventory: dict[str, Inventory]
    traits: tuple[str, ...]


@dataclass(frozen=True)
class ProviderConfig:
    # By a node's name, its UUID or EVERY_NODE.
    additions: dict[str, Addition] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def apply(self, nodes: Sequence[Node]) -> tuple[Sequence[Node], str | None]:
        """The nodes with their additions, and the first conflict. A node with a conflict gets nothing."""
        if not self.additions:
            return nodes, None
        result, problem = [], None
        for node in nodes:
            named = [self.additions[key] for key in {node.id: 0, node.name: 0} if key in self.additions]
            addition = named[0] if named else self.additions.get(EVERY_NODE)
            conflict = addition and _conflict(node, addition, named[1:])
            if addition and not conflict:
                traits = tuple(dict.fromkeys((*node.traits, *addition.traits)))
                result.append(
                    msgspec.structs.replace(node, inventory=node.inventory | addition.inventory, traits=traits)
                )
            else:
                result.append(node)
            problem = problem or conflict
        return result, problem

    def unmatched(self, nodes: Sequence[Node]) -> Iterator[str]:
        """A warning for each entry that names none of these nodes. One file may serve many hosts."""
        known = {EVERY_NODE, *(node.id for node in nodes), *(node.name for node in nodes)}
        for key, addition in self.additions.items():
            if key not in known:
                yield f"{addition.path}: {key} is not a node of this host, so its entry is ignored."


def _conflict(node: Node, addition: Addition, others: Sequence[Addition]) -> str | None:
    if others:
        return f"{addition.path} and {others[0].path} both define {node.name}, by its UUID and by its name."
    if owned := sorted(addition.inventory.keys() & node.inventory.keys()):
        return f"{addition.path}: the driver already reports {', '.join(owned)} for {node.name}."
    if node.whole and addition.inventory:
        return f"{addition.path}: a server takes all of the node {node.name}, so only traits can be added to it."
    return None


def load(conf: cfg.ConfigOpts) -> ProviderConfig:
    """Raises SetupError, which names the file and the mistake."""
    folder, config = Path(conf.compute.provider_config_location), ProviderConfig()
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        if loading.is_set(conf, "compute", "provider_config_location"):
            config.warnings.append(f"{OPTION}: {folder} does not exist.")
        return config
    except OSError as error:
        raise SetupError(f"{OPTION}: cannot list the folder {folder}: {error.strerror}.") from error
    for path in (folder / name for name in names):
        if path.suffix == ".yaml":
            _add_file(config, path)
        elif path.suffix.lower() in (".yaml", ".yml"):
            config.warnings.append(f"{path} is ignored, because its name does not end with .yaml.")
    return config


def _add_file(config: ProviderConfig, path: Path) -> None:
    if (document := _read(path)) is None:
        raise SetupError(f"{path}: the file is empty. Remove it, or give it a meta section.")
    try:
        version = str(msgspec.convert(document, _Header).meta.schema_version)
        if not re.fullmatch(r"1\.(0|[1-9][0-9]*)", version):
            raise SetupError(f"{path}: schema_version {version} is not supported. Use '1.0'.")
        parsed = msgspec.convert(document, _File)
    except msgspec.ValidationError as error:
        raise SetupError(f"{path}: {error}.") from None
    config.warnings.extend(f"{path}: {key} is not known, and is ignored." for key in _unknown_keys(document, parsed))
    for provider in parsed.providers:
        name, uuid = provider.identification.name, provider.identification.uuid or ""
        key, addition = name or (uuid if uuid == EVERY_NODE else uuid.lower()), _addition(path, provider)
        if not (addition.inventory or addition.traits):
            config.warnings.append(f"{path}: the entry for {key} adds nothing, so it is ignored.")
        elif (first := config.additions.setdefault(key, addition)) is not addition:
            raise SetupError(f"{path}: {key} is already defined in {first.path}.")


def _addition(path: Path, provider: _Provider) -> Addition:
    inventory: dict[str, Inventory] = {}
    for name, given in (pair for item in provider.inventories.additional for pair in item.items()):
        if name in inventory:
            raise SetupError(f"{path}: {name} is given twice for one provider.")
        inventory[name] = Inventory(**msgspec.structs.asdict(given))
    for name in (*inventory, *provider.traits.additional):
        if not re.fullmatch(r"CUSTOM_[A-Z0-9_]{1,248}", name):
            raise SetupError(f"{path}: {name!r} must be CUSTOM_ followed by capital letters, digits and underscores.")
    return Addition(path, inventory, tuple(provider.traits.additional))


def _unknown_keys(given: Any, parsed: object, place: str = "") -> Iterator[str]:
    """A later minor version may add keys, so they are no error. But they may be misspelt."""
    if isinstance(parsed, list):
        for number, pair in enumerate(zip(given, parsed, strict=True)):
            yield from _unknown_keys(*pair, f"{place}[{number}]")
    elif isinstance(parsed, msgspec.Struct):
        for key, value in given.items():
            inner = f"{place}.{key}".removeprefix(".")
            known = key in parsed.__struct_fields__
            yield from _unknown_keys(value, getattr(parsed, key), inner) if known else [inner]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep only the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def _read(path: Path) -> Any:
    text = files.read_text(path, "provider config")
    # Text from a web page has these. YAML would take one for part of a key, and so hide what is under that key.
    for number, content in enumerate(text.split("\n"), 1):
        if "\N{NO-BREAK SPACE}" in content.partition("#")[0]:
            raise SetupError(f"{path}, line {number}: there is a no-break space. Replace it with an ordinary space.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{path}{line}: {': '.join(filter(None, (error.context, error.problem)))}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{path}: {str(error).splitlines()[0]}.") from None
