# A stand-in for the parts of Windows that the driver's scripts use. A host is a folder (see stand_in.py).
#
# Each parameter set is part of one in Microsoft's reference, as reference.py checks. A parameter whose effect is not
# modelled is left out, so that a script which used it would fail.
$ErrorActionPreference = 'Stop'

foreach ($part in 'Machines', 'Devices', 'Disks', 'Moves', 'Windows') { . "$PSScriptRoot/$part.ps1" }

function Get-Here { $global:StandInHost ?? $env:STAND_IN_HOST }

function Test-Switch([string]$Name, [string]$Machine = (Get-Here)) { [IO.File]::Exists("$Machine/$Name") }

# Every cmdlet of Hyper-V begins with this.
function Enter-Cmdlet($Invocation) {
    $here, $name = (Get-Here), $Invocation.MyCommand.Name
    if ([IO.File]::Exists("$here/off")) { throw 'The management service is not running.' }
    if ([IO.File]::Exists("$here/fail/$name")) { throw "$name was told to fail in $here." }
}

function Assert-Local([string]$Path) {
    if (-not $Path.StartsWith("$(Get-Here)/")) { throw "$Path is not on this host." }
}

function Read-Record([string]$Path) { ConvertFrom-Json -InputObject ([IO.File]::ReadAllText($Path)) -AsHashtable }

function Write-Record([string]$Path, $Record) {
    $draft = "$(Get-Here)/drafts/$([guid]::NewGuid())"
    [IO.File]::WriteAllText($draft, (ConvertTo-Json -InputObject $Record -Depth 5 -Compress))
    [IO.File]::Move($draft, $Path, $true)
}

function Read-Records([string]$Kind) {
    foreach ($path in [IO.Directory]::GetFiles("$(Get-Here)/$Kind")) {
        try { Read-Record $path } catch [IO.FileNotFoundException] { continue }
    }
}

# Hyper-V refuses what a VM's state does not allow, and any change while the VM migrates.
function Open-VM($Id, [string[]]$States) {
    $record = Read-Record "$(Get-Here)/vms/$Id"
    if ($States -and $record.State -notin $States) { throw "This cannot be done while the VM is $($record.State)." }
    if (Test-Switch "jobs/$Id") { throw 'The VM is migrating.' }
    $record
}

function Read-VM($Id) { Read-Record "$(Get-Here)/vms/$Id" }

function Write-VM($Record) { Write-Record "$(Get-Here)/vms/$($Record.Id)" $Record }

function New-Typed([string]$Type, $Properties, $VMId) {
    $all = @{ PSTypeName = $Type } + $Properties
    if ($VMId) { $all.VMId = $VMId }
    [pscustomobject]$all
}
