"""The scripts run under PowerShell 7 here, so their syntax trees are searched for whatever 5.1 would not accept."""

import json
import re
from pathlib import Path

import pytest

from tests.hyperv import powershell, windows_powershell
from wharfinger.drivers.hyperv import script_text

pytestmark = pytest.mark.real

DRIVER = Path(script_text.__file__).parent
SCRIPTS = {path.stem: script_text.read(path.stem) for path in (DRIVER / "scripts").iterdir()}
NOT_FOR_WINDOWS = {
    "$a ? 1 : 2": "syntax QuestionMark",
    '"$($a ?? 1)"': "syntax QuestionQuestion",
    "$a ??= 1": "syntax QuestionQuestionEquals",
    "${a}?.b": "syntax QuestionDot",
    "${a}?[0]": "syntax QuestionLBracket",
    "Get-VM && Get-VM": "syntax AndAnd",
    "Get-VM || Get-VM": "syntax OrOr",
    "Get-VM &": "syntax Background",
    "Get-VM\n| Sort-Object": "syntax LeadingPipe",
    "function f { clean { } }": "syntax Clean",
    "$a.Add[int](1)": "syntax GenericCall",
    "1u": "syntax NewNumber",
    '"`u{41}"': "syntax NewEscape",
    "$IsWindows": "variable IsWindows",
    "ConvertFrom-Json -InputObject $a -AsHashtable": "command ConvertFrom-Json -AsHashtable",
    "ConvertTo-Json @a": "command ConvertTo-Json @",
    "$a | ForEach-Object -Parallel { }": "command ForEach-Object -Parallel",
    "Start-VM -VM $a -Wait": "command Start-VM -Wait",
    "Invoke-Expression $Json": "command Invoke-Expression",
    "[IO.File]::Move($a, $b, $true)": "member File.Move/3",
    "New-Object IO.Compression.ZLibStream": "type System.IO.Compression.ZLibStream",
    "if (": "error",
}


@pytest.fixture(scope="module")
def unacceptable(tmp_path_factory):
    """What each text uses that Windows PowerShell is not known to have."""
    folder = tmp_path_factory.mktemp("scripts")
    texts = SCRIPTS | {f"sample{number}": text for number, text in enumerate(NOT_FOR_WINDOWS)}
    for name, text in texts.items():
        (folder / f"{name}.ps1").write_text(text)
    stand_in = json.loads(powershell.run_file("list-parameters.ps1"))
    return {
        texts[name]: [use for use in uses if not windows_powershell.has(use, stand_in)]
        for name, uses in json.loads(powershell.run_file("list-uses.ps1", folder)).items()
    }


def test_the_scripts_use_nothing_that_windows_powershell_lacks(unacceptable):
    assert {name: unacceptable[text] for name, text in SCRIPTS.items() if unacceptable[text]} == {}


@pytest.mark.parametrize("text", NOT_FOR_WINDOWS)
def test_the_check_notices(unacceptable, text):
    assert any(use.startswith(NOT_FOR_WINDOWS[text]) for use in unacceptable[text]), unacceptable[text]


def test_the_driver_runs_every_script_and_has_every_script_that_it_runs():
    source = "".join(path.read_text() for path in DRIVER.glob("*.py"))
    assert (
        set(re.findall(r'(?:(?<!qemu_img)\._?run\(\s*|\bread\(|_query\([\w.]+, )"([a-z_-]+)"', source))
        == SCRIPTS.keys()
    )
