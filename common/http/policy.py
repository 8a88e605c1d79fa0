"""Authorisation with oslo.policy: the default rules, overridden by the operator's policy files.

A mistake in a file stops the start. If it is made later, the previous rules stay in force. That is why the files are
read here: oslo.policy's loader returns to the defaults if a file disappears, and allows anyone if a rule has no value.
"""

import functools
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVarTuple

import yaml
from oslo_config import cfg
from oslo_policy import opts, policy

from wharfinger.common.config import files, loading, unknown_options
from wharfinger.common.errors import SetupError
from wharfinger.common.http.auth import Caller

LOG = logging.getLogger(__name__)
Arguments = TypeVarTuple("Arguments")

SECTION = "oslo_policy"
CACHE_SECONDS = 2
NEVER = "!"
CURLY_QUOTES = "[\u2018-\u201f]"
# A policy file is flat, so spaces before a rule's name mean nothing. YAML would reject them.
INDENTED_NAME = re.compile(r'^ +(?=("[^"\n]*"|[^\s"]+) *:\s)', re.MULTILINE)


class Policy:
    def __init__(self, conf: cfg.ConfigOpts, defaults: Iterable[policy.RuleDefault]) -> None:
        self._conf = conf
        self._defaults = list(defaults)
        self._lock = threading.Lock()
        # The policy file and directories that have been found, so that it is noticed if one disappears.
        self._found: dict[str, Path] = {}
        self._version: object = self._files_version()
        if loading.is_set(conf, SECTION, "policy_file") and not self._find(conf.oslo_policy.policy_file):
            raise SetupError(f"[{SECTION}] policy_file: {conf.oslo_policy.policy_file} does not exist.")
        self.enforcer = self._load()
        for warning in self.warnings():
            LOG.warning("%s", warning)

    def allows(self, caller: Caller, rule: str, target: Mapping[str, Any], **credentials: Any) -> bool:
        with self._lock:
            if (version := self._files_version()) != self._version:
                self._version = version
                try:
                    self.enforcer = self._load()
                except SetupError as error:
                    LOG.error("%s The previous rules stay in force.", error)
        return bool(self.enforcer.authorize(rule, dict(target), vars(caller) | credentials))

    def warnings(self) -> Iterator[str]:
        """Unused and undefined rules. They are not errors, since a file from Nova has rules for other routes."""
        enforcer = self.enforcer
        overrides, defaults = enforcer.file_rules, enforcer.registered_rules
        referenced = {name for rule in overrides.values() for name in re.findall(r"rule:([^\s)]+)", rule.check_str)}
        deprecated = {rule.deprecated_rule.name for rule in defaults.values() if rule.deprecated_rule}
        nova_rules = unknown_options.nova_rules()
        for name in sorted(overrides.keys() - defaults.keys() - referenced - deprecated - {enforcer.default_rule}):
            whose = "is one of Nova's, and " if name in nova_rules else ""
            hint = unknown_options.suggestion(name, defaults, foreign=nova_rules)
            yield f"The policy rule {name} {whose}is not used by this API.{hint}"
        for name in sorted(referenced - enforcer.rules.keys()):
            hint = unknown_options.suggestion(name, enforcer.rules, foreign=nova_rules)
            yield f"The policy refers to rule:{name}, which is not defined.{hint}"

    def paths(self) -> list[Path]:
        """The policy files, in the order in which they are read."""
        main = self._find(self._conf.oslo_policy.policy_file)
        folders = filter(None, map(self._find, self._conf.oslo_policy.policy_dirs))
        return [*filter(None, [main]), *(path for folder in folders for path in files_in(folder))]

    def _find(self, name: str) -> Path | None:
        if name not in self._found and (path := self._conf.find_file(name)):
            self._found[name] = Path(path)
        return self._found.get(name)

    def _files_version(self) -> object:
        try:
            statuses = {path: path.stat() for path in self.paths()}
        except (OSError, SetupError) as error:
            return str(error)
        return {path: (status.st_ino, status.st_ctime_ns, status.st_size) for path, status in statuses.items()}

    def _load(self) -> policy.Enforcer:
        overrides = {name: check for path in self.paths() for name, check in read_rules(path).items()}
        # With these options, `load_rules` reads no file, and only merges the defaults and the deprecated rules.
        no_files, given = cfg.ConfigOpts(), self._conf.oslo_policy
        no_files([], default_config_files=[], default_config_dirs=[], use_env=False)
        opts.set_defaults(no_files)
        no_files.set_override("policy_file", os.devnull, SECTION)
        no_files.set_override("policy_dirs", [], SECTION)
        no_files.set_override("enforce_new_defaults", given.enforce_new_defaults, SECTION)
        rules = policy.Rules.from_dict(overrides)
        enforcer = policy.Enforcer(no_files, rules=rules, default_rule=given.policy_default_rule, overwrite=False)
        enforcer.file_rules = {name: policy.RuleDefault(name, check) for name, check in overrides.items()}
        enforcer.suppress_deprecation_warnings = True
        enforcer.register_defaults(self._defaults)
        enforcer.load_rules()
        enforcer.conf, enforcer.use_conf = self._conf, False
        return enforcer


def cache_briefly(decide: Callable[[*Arguments], bool]) -> Callable[[*Arguments], bool]:
    """One request makes several checks, and each check of a `Policy` looks at its files."""
    cached = functools.lru_cache(maxsize=4096)(lambda period, *arguments: decide(*arguments))
    return lambda *arguments: cached(time.monotonic() // CACHE_SECONDS, *arguments)


def with_routes(rule: policy.RuleDefault, routes: Sequence[tuple[str, str]]) -> policy.RuleDefault:
    """Document the methods and paths that a rule applies to. A rule that only other rules use has none."""
    if not routes:
        return rule
    return policy.DocumentedRuleDefault(
        rule.name,
        rule.check_str,
        rule.description or "",
        [{"method": method, "path": path} for method, path in dict.fromkeys(routes)],
        rule.deprecated_rule,
        scope_types=rule.scope_types,
    )


def files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not (path.name.startswith(".") or path.is_dir()))
    except OSError as error:
        raise SetupError(f"Cannot read the policy directory {folder}: {error.strerror}.") from error


def read_rules(path: Path) -> dict[str, str]:
    text = re.sub("[\t\N{NO-BREAK SPACE}]", " ", files.read_text(path, "policy file"))
    try:
        document = yaml.safe_load(INDENTED_NAME.sub("", text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SetupError(f'{path}, line {line}: expected "NAME": "RULE", but {error.problem}.') from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise SetupError(f"The policy file {path} is not YAML.") from None
    if not isinstance(document, dict | None):
        raise SetupError(f'{path}: expected lines of the form "NAME": "RULE".')
    return {str(name).strip(): _validated(path, name, check) for name, check in (document or {}).items()}


def _validated(path: Path, name: object, check: object) -> str:
    # YAML would keep curly quotes as part of the name, and the rule would silently not apply.
    if re.search(CURLY_QUOTES, f"{name}{check}"):
        raise SetupError(f"{path}: the rule {name} has curly quotes. Use straight ones.")
    if not isinstance(check, str):
        raise SetupError(f'{path}: the rule {name} must be text in quotes, such as "role:admin".')
    # oslo.policy replaces a check that it cannot parse with "never".
    parsed = str(policy.Rules.from_dict({"": check.strip()})[""])
    if parsed.count(NEVER) > check.count(NEVER):
        raise SetupError(f"{path}: the rule {name} cannot be understood: {check.strip()!r}.")
    # Nova accepts `is_admin:true` in any case, but oslo.policy needs Python's spelling.
    return re.sub(r"(?<=\bis_admin:)\w+", lambda word: str(word[0].lower() == "true"), check.strip())
