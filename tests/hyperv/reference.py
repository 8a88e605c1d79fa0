"""Checks the stand-in's parameter sets, and windows_powershell.COMMANDS, against Microsoft's reference.

    python -m tests.hyperv.reference WINDOWS_POWERSHELL_DOCS POWERSHELL_DOCS

The arguments are clones of those two repositories of MicrosoftDocs, on GitHub.
"""

import json
import re
import subprocess
import sys

from tests.hyperv import powershell, windows_powershell

RELEASES = (2016, 2019, 2022, 2025)
PARAMETER = re.compile(r"(\[?)(\[?)-(\w+)\]?(?:\s+<([\w.]+))?")
BASE_TYPES = {"HardDiskDrive": "VMComponentObject"}


def git(clone, *arguments):
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, text=True, check=True).stdout


def pages(clone, folder, names):
    paths = git(clone, "ls-tree", "-r", "--name-only", "HEAD", folder).splitlines()
    by_name = {path.rpartition("/")[2].lower(): path for path in paths}
    return {name: git(clone, "show", f"HEAD:{path}") for name in names if (path := by_name.get(f"{name.lower()}.md"))}


def parameter_sets(name, page):
    """Each gives whether a parameter is mandatory, and its type."""
    syntax = page.partition("## SYNTAX")[2].partition("## DESCRIPTION")[0]
    for line in re.findall(rf"```\w*\s*{name}(.*?)```", syntax, re.DOTALL):
        found = {}
        for match in PARAMETER.finditer(line):
            # [-Name] <Type> is positional, and mandatory all the same.
            positional = match[4] and f"-{match[3]}]" in match[0]
            found[match[3]] = (not match[2] if positional else not match[1], match[4] or "SwitchParameter")
        yield found


def is_part(ours, theirs):
    def agrees(name, parameter):
        kind = BASE_TYPES.get(parameter["type"], parameter["type"]).removesuffix("[]")
        return name in theirs and theirs[name][0] == parameter["mandatory"] and kind in ("Object", theirs[name][1])

    needed = {name for name, (mandatory, _) in theirs.items() if mandatory}
    return needed <= ours.keys() and all(agrees(*item) for item in ours.items())


def faults(name, our_sets, page):
    for ours in our_sets:
        if not any(is_part(ours, theirs) for theirs in parameter_sets(name, page)):
            yield f"{name} has no set like {sorted(ours)}"
        for parameter, facts in ours.items():
            section = page.partition(f"### -{parameter}\n")[2].partition("###")[0]
            accepted = re.search(r"Accepted values: (.+)", section)
            if accepted and not set(facts["values"]) <= set(accepted[1].strip().split(", ")):
                yield f"{name} -{parameter} takes only {accepted[1]}"


def main(windows_docs, powershell_docs):
    stand_in = json.loads(powershell.run_file("list-parameters.ps1"))
    built_in = pages(powershell_docs, "reference/5.1", [*stand_in, *windows_powershell.COMMANDS])
    found = [
        f"5.1: {name} lacks some of {parameters}"
        for name, parameters in windows_powershell.COMMANDS.items()
        if not parameters <= {each for theirs in parameter_sets(name, built_in[name]) for each in theirs}
    ]
    for release in RELEASES:
        known = pages(windows_docs, f"docset/winserver{release}-ps", stand_in) | built_in
        found += [f"{release}: {fault}" for name in stand_in for fault in faults(name, stand_in[name], known[name])]
    print(*found, f"{len(stand_in)} commands of the stand-in, {len(found)} differences.", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
