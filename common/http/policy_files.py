"""Policy files as people save them. A mistake stops a start; made later, it leaves the last good rules in force."""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from oslo_config import cfg
from oslo_policy import policy

from wharfinger.common.config import loading, unknown_options
from wharfinger.common.config.text import read_text
from wharfinger.common.errors import SetupError

LOG = logging.getLogger(__name__)

NEVER = "!"
CURLY_QUOTES = "[\u2018-\u201f]"


class Enforcer(policy.Enforcer):
    def __init__(self, conf: cfg.ConfigOpts, defaults: list[policy.RuleDefault]) -> None:
        super().__init__(conf)
        self.suppress_deprecation_warnings = True
        self.register_defaults(defaults)
        self._read: dict[str, tuple[object, dict[str, str]]] = {}
        self._started = False
        try:
            self.load_rules()
        except (ValueError, OSError, cfg.Error) as error:
            raise SetupError(f"[oslo_policy] policy_file or policy_dirs cannot be used: {error}") from error
        # The library would carry on with the defaults, which may allow more.
        if loading.is_set(conf, "oslo_policy", "policy_file") and not self.policy_path:
            raise SetupError(f"[oslo_policy] policy_file: {conf.oslo_policy.policy_file} does not exist.")
        self._started = True
        for doubt in self.doubts():
            LOG.warning("%s", doubt)

    def doubts(self) -> Iterator[str]:
        """Not refusals, since a file that came from Nova has rules for calls that are not served here."""
        overrides = {name: rule.check_str for name, rule in self.file_rules.items()}
        cited = {name for check in overrides.values() for name in re.findall(r"rule:([^\s)]+)", check)}
        former = {rule.deprecated_rule.name for rule in self.registered_rules.values() if rule.deprecated_rule}
        novas = unknown_options.nova_rules()
        for name in sorted(overrides.keys() - self.registered_rules.keys() - cited - former - {self.default_rule}):
            whose = "is one of Nova's, and " if name in novas else ""
            hint = unknown_options.closest(name, self.registered_rules, foreign=novas)
            yield f"The policy rule {name} {whose}is not used by this API.{hint}"
        for name in sorted(cited - self.rules.keys()):
            hint = unknown_options.closest(name, self.rules, foreign=novas)
            yield f"The policy cites rule:{name}, which is not defined.{hint}"

    def _load_policy_file(self, path: str, force_reload: bool, overwrite: bool = True) -> bool:
        """The library has no public way to read a file differently, and still follow its changes."""
        stamp = _stamp(path)
        last_stamp, overrides = self._read.get(path, (None, {}))
        if stamp != last_stamp:
            try:
                overrides = read_rules(Path(path))
            except SetupError as error:
                if not self._started:
                    raise
                LOG.error("%s Its earlier rules stay in force.", error)
            self._read[path] = stamp, overrides
        elif not force_reload:
            return False
        self.set_rules(policy.Rules.from_dict(overrides, self.default_rule), overwrite=overwrite, use_conf=True)
        self._record_file_rules(json.dumps(overrides, ensure_ascii=False), overwrite)
        return True


def read_rules(path: Path) -> dict[str, str]:
    try:
        document = _parse(read_text(path))
    except OSError as error:
        raise SetupError(f"Cannot read the policy file {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise SetupError(f"The policy file {path} is not UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SetupError(f'{path}, line {line}: expected "NAME": "RULE", but {error.problem}.') from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise SetupError(f"The policy file {path} is not YAML.") from None
    if not isinstance(document, dict | None):
        raise SetupError(f'{path}: expected lines of the form "NAME": "RULE".')
    return {str(name).strip(): _checked(path, name, check) for name, check in (document or {}).items()}


def _parse(text: str) -> object:
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\t", " ")
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        # The file is flat, so indentation that YAML refuses is stray.
        return yaml.safe_load("\n".join(line.strip() for line in text.splitlines()))


def _checked(path: Path, name: object, check: object) -> str:
    # YAML would keep them as part of the name, and the rule would quietly not apply.
    if re.search(CURLY_QUOTES, f"{name}{check}"):
        raise SetupError(f"{path}: the rule {name} has curly quotes. Use straight ones.")
    if not isinstance(check, str):
        raise SetupError(f'{path}: the rule {name} must be text in quotes, such as "role:admin".')
    # The library reads what it does not understand as "never".
    understood = str(policy.Rules.from_dict({"": check.strip()})[""])
    if understood.count(NEVER) > check.count(NEVER):
        raise SetupError(f"{path}: the rule {name} cannot be understood: {check.strip()!r}.")
    # Nova takes this word in any case, and the library only as Python spells it.
    return re.sub(r"(?<=\bis_admin:)\w+", lambda word: str(word[0].lower() == "true"), check.strip())


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_ctime_ns, status.st_size
