# Every script is this text, followed by `Invoke-Step { ... }` around its own file. PowerShell 5.1 must accept it.
# Files are handled through .NET and VMs as objects: -Path and -Name take wildcards, and names need not be unique.
param([string]$Json)

Set-StrictMode -Version 2
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
$WarningPreference = 'SilentlyContinue'
$ConfirmPreference = 'None'
$Request = ConvertFrom-Json -InputObject $Json
$Held = New-Object Collections.ArrayList
$Virtualization = 'root\virtualization\v2'
$Guests = [IO.Path]::GetFullPath([IO.Path]::Combine($Request.root, 'guests'))
$Images = [IO.Path]::GetFullPath([IO.Path]::Combine($Request.root, 'images'))

# Answers with one JSON object that has one of the keys result, refused (for the server's owner), away and failed.
function Invoke-Step([scriptblock]$Step) {
    try {
        $answer = @{ result = & $Step }
    } catch {
        $text = "$_ $($_.ScriptStackTrace)"
        if ($_.TargetObject -is [hashtable]) { $answer = $_.TargetObject }
        elseif (Test-HyperV) { $answer = @{ failed = $text } }
        else { $answer = @{ away = $text } }
    } finally {
        foreach ($mutex in $Held) { $mutex.ReleaseMutex(); $mutex.Dispose() }
    }
    ConvertTo-Json -InputObject $answer -Depth 6 -Compress
}

function Deny([string]$Reason) { throw @{ refused = $Reason } }

function Test-HyperV { [bool](Get-Service -Name vmms -ErrorAction Ignore | Where-Object Status -EQ Running) }

function Assert-HyperV { if (-not (Test-HyperV)) { throw @{ away = 'The service vmms is not running.' } } }

# A list taken while the service stops or starts may be short, and would pass for proof that a guest is gone.
function Get-EveryVM { Assert-HyperV; Get-VM; Assert-HyperV }

# A VM belongs to the guest in whose folder its configuration lies. So a live migration changes its claim in one stroke.
function Get-GuestName($VM) {
    $pattern = '^' + [regex]::Escape($Guests) + '[\\/]([0-9a-f-]{36}_[0-9a-f-]{36})([\\/]|$)'
    if ($VM.Path -match $pattern) { $Matches[1].ToLower() }
}

function Find-VM { Get-EveryVM | Where-Object { (Get-GuestName $_) -eq $Request.guest } | Select-Object -First 1 }

function Get-GuestPath([string]$File, [string]$Guest = $Request.guest) { [IO.Path]::Combine($Guests, $Guest, $File) }

function Get-ConsolePath([string]$Guest) { [IO.Path]::Combine($Request.root, 'consoles', "$Guest.log") }

function Test-Mark([string]$Mark, [string]$Guest = $Request.guest) { [IO.File]::Exists((Get-GuestPath $Mark $Guest)) }

function Set-Mark([string]$Mark, [string]$Guest = $Request.guest) { Update-File (Get-GuestPath $Mark $Guest) }

function Clear-Mark([string]$Mark, [string]$Guest = $Request.guest) { Remove-File (Get-GuestPath $Mark $Guest) }

function Update-File([string]$Path) {
    $file = [IO.File]::Create($Path)
    try { $file.Flush($true) } finally { $file.Dispose() }
    [IO.File]::SetLastWriteTimeUtc($Path, [DateTime]::UtcNow)
}

function Remove-File([string]$Path) { if ([IO.File]::Exists($Path)) { [IO.File]::Delete($Path) } }

# A script outlives a daemon that dies under it. The lock, held to the script's end, keeps the next daemon's behind it.
function Request-Lock([int]$Seconds, [string]$Guest = $Request.guest) {
    $mutex = New-Object Threading.Mutex $false, "Global\wharfinger-$Guest"
    try { $taken = $mutex.WaitOne($Seconds * 1000) } catch [Threading.AbandonedMutexException] { $taken = $true }
    if ($taken) { $null = $Held.Add($mutex) } else { $mutex.Dispose() }
    $taken
}

function Lock-Guest { if (-not (Request-Lock 30)) { throw @{ away = 'An earlier script still works on the guest.' } } }

function Lock-Images { if (-not (Request-Lock 30 images)) { throw @{ away = 'The images are being pruned.' } } }

# The mark keeps a parent that is an image from being pruned.
function Use-Parent {
    $path = Get-FilePath $Request.parent
    Set-Mark "needs-$([IO.Path]::GetFileName($path))"
    $path
}

# Nothing, for a guest that has a folder and no VM.
function Get-PresentVM {
    $vm = Find-VM
    if (-not $vm -and ((Test-Mark incoming) -or -not [IO.Directory]::Exists((Get-GuestPath)))) {
        Deny 'The guest is not on its host.'
    }
    $vm
}

function Get-WholeVM {
    $vm = Get-PresentVM
    if (-not ($vm -and (Test-Mark whole))) { Deny 'The guest was never fully made, or has left its host.' }
    $vm
}

function Get-Power($VM) {
    switch -Regex ([string]$VM.State) {
        '^Off' { return 'stopped' }
        '^Paused' { return 'paused' }
        '^(Saved|FastSaved|Hibernated)' { return 'suspended' }
    }
    'running'
}

# Without -TurnOff, Stop-VM blocks for up to five minutes. Without -Force it asks a question.
function Stop-Hard($VM) {
    switch (Get-Power $VM) {
        stopped { }
        suspended { Remove-VMSavedState -VM $VM }
        default { Stop-VM -VM $VM -TurnOff -Force }
    }
}

function Remove-GuestVM {
    $vm = Find-VM
    Clear-Mark running
    if ($vm) { Stop-Hard $vm }
    Clear-Mark whole
    if ($vm) { Remove-VM -VM $vm -Force }
}

function Get-Drive($VM) { Get-VMHardDiskDrive -VM $VM | Sort-Object ControllerNumber, ControllerLocation }

function Mount-ConfigDrive($VM) {
    $dvd = Get-VMDvdDrive -VM $VM | Select-Object -First 1
    $iso = Get-GuestPath config.iso
    if ($dvd -and -not $dvd.Path -and [IO.File]::Exists($iso)) { Set-VMDvdDrive -VMDvdDrive $dvd -Path $iso }
}

# The states left out are final: completed, terminated, killed, failed, and completed with warnings.
function Get-Migration([string]$VMId) {
    Get-CimInstance -Namespace $Virtualization -ClassName Msvm_MigrationJob |
        Where-Object { $_.VirtualSystemName -eq $VMId -and $_.JobState -notin 7, 8, 9, 10, 32768 }
}

# It may be too late, and then the migration ends as it would have.
function Stop-Migration($Job) {
    Invoke-Quietly $Job RequestStateChange @{ RequestedState = [uint16]4 }
}

function Invoke-Quietly($Object, [string]$Method, [hashtable]$Arguments) {
    $null = Invoke-CimMethod -InputObject $Object -MethodName $Method -Arguments $Arguments -ErrorAction Ignore
}

function Assert-Switch($Nics) {
    foreach ($nic in $Nics) {
        if ($nic.switch -and -not (Get-VMSwitch | Where-Object Name -EQ $nic.switch)) {
            Deny 'The host lacks the virtual switch that its driver is set to use.'
        }
    }
}

# `$Request.file` is a path in parts, so that only the host joins paths.
function Get-FilePath($Parts = $Request.file) { [IO.Path]::Combine([string[]]$Parts) }

function Open-Shared([string]$Path) { [IO.File]::Open($Path, 'Open', 'Read', 'ReadWrite, Delete') }

function Get-Sha256([IO.Stream]$Stream) {
    [BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash($Stream)).Replace('-', '').ToLower()
}
