"""Error messages for unknown names. A name that Nova or a library uses is never treated as a misspelling."""

import difflib
from collections.abc import Collection, Mapping

from wharfinger.common.config import foreign_names

# Options of earlier releases, and why each is gone.
REMOVED = {("libvirt", "live_migration_inbound_uri"): "other hosts no longer connect to libvirtd"}


def suggestion(word: str, choices: Collection[str], form: str = "{}", foreign: Collection[str] = ()) -> str:
    """A sentence to append that suggests one of the choices. It is empty if a `foreign` name is closer."""
    by_lowercase = {choice.lower(): choice for choice in (*foreign, *choices)}
    matches = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.75)
    match = by_lowercase[matches[0]] if matches else None
    return f" Did you mean {form.format(match)}?" if match in choices else ""


def library_options(section: str) -> list[str]:
    return foreign_names.LIBRARY_OPTIONS.get(section, "").split()


def nova_rules() -> list[str]:
    return foreign_names.NOVA_RULES["policy"].split()


def unknown_section(section: str, known: Collection[str], program: str) -> str:
    if section in foreign_names.NOVA_OPTIONS:
        return f"[{section}] is a section of Nova that {program} does not read. Remove it."
    return f"there is no section [{section}].{suggestion(section, known, '[{}]', foreign_names.NOVA_OPTIONS)}"


def unknown_option(section: str, name: str, known: Mapping[str, Collection[str]], program: str) -> str:
    if reason := REMOVED.get((section, name)):
        return f"[{section}] {name} is no longer an option: {reason}. Remove it."
    if name in foreign_names.NOVA_OPTIONS.get(section, "").split():
        return f"[{section}] {name} is an option of Nova that {program} does not read. Remove it."
    tables = foreign_names.NOVA_OPTIONS, foreign_names.LIBRARY_OPTIONS
    foreign = [word for table in tables for words in table.values() for word in words.split()]
    sections = [f"[{other}]" for other, names in known.items() if name in names]
    hint = f" It belongs in {' or '.join(sections)}." if sections else suggestion(name, known[section], foreign=foreign)
    return f"[{section}] has no option {name}.{hint}"
