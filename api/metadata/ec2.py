"""EC2-compatible metadata: a tree of text values, in which each directory lists its entries."""

from collections.abc import Mapping, Sequence

from wharfinger.apidb.schema.records import Server
from wharfinger.common.guest import metadata_documents

# Each version only adds to the previous one, so all versions serve the newest tree.
VERSIONS = (
    "1.0", "2007-01-19", "2007-03-01", "2007-08-29", "2007-10-10", "2007-12-15", "2008-02-01", "2008-09-01",
    "2009-04-04", "latest",
)  # fmt: skip

Tree = Mapping[str, "Tree | str | bytes"]


def look_up(server: Server, path: Sequence[str]) -> str | bytes | None:
    if not path:
        return "\n".join(VERSIONS)
    if path[0] not in VERSIONS:
        return None
    if list(path[1:]) == ["meta-data", "public-keys"] and (key := server.boot.keypair):
        return f"0={key.name}"
    found: Tree | str | bytes = _tree(server)
    for name in path[1:]:
        if not isinstance(found, Mapping) or name not in found:
            return None
        found = found[name]
    if isinstance(found, Mapping):
        return "\n".join(f"{name}/" if isinstance(found[name], Mapping) else name for name in sorted(found))
    return found


def _tree(server: Server) -> Tree:
    spec = server.guest_spec()
    facts = metadata_documents.ec2_metadata(spec)
    return {"meta-data": facts} if spec.user_data is None else {"meta-data": facts, "user-data": spec.user_data}
