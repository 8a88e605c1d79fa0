# Disks and checkpoints. Of a disk's data, only the first 64 bytes are kept.
#
# What comes from the driver or goes to it is a real VHDX, which qemu-img reads and writes. It makes no differencing
# ones, so the files of New-VHD are JSON: Id, Size, ParentPath, ParentId, and Data unless that is the parent's.

$RealDisks = @{}

function Invoke-Qemu {
    $program, $arguments = $args
    $output = & $program @arguments 2>&1
    if ($LASTEXITCODE) { throw "$program failed: $output" }
    $output
}

function Read-Disk([string]$Path) {
    Assert-Local $Path
    $start = [byte[]]::new(65536 + 48)
    $file = [IO.File]::OpenRead($Path)
    try { $null = $file.Read($start, 0, $start.Length) } finally { $file.Dispose() }
    if ($start[0] -eq [char]'{') { return Read-Record $Path }
    # The first header's DataWriteGuid.
    $id = [Convert]::ToHexString($start, 65536 + 32, 16)
    if (-not $RealDisks[$id]) {
        $size = (ConvertFrom-Json (-join (Invoke-Qemu qemu-img info -f vhdx --output json $Path))).'virtual-size'
        $draft = "$(Get-Here)/drafts/$([guid]::NewGuid())"
        Invoke-Qemu qemu-img dd -f vhdx -O raw bs=512 count=1 "if=$Path" "of=$draft"
        $data = [Text.Encoding]::Latin1.GetString([IO.File]::ReadAllBytes($draft), 0, 64).TrimEnd([char]0)
        $RealDisks[$id] = @{ Id = $id; Size = $size; ParentPath = ''; Data = $data }
    }
    $RealDisks[$id].Clone()
}

# From the newest file to the oldest. It fails if one is missing, or is not the parent that its child was made from.
function Get-Chain([string]$Path) {
    for ($wanted = $null; $Path; $Path, $wanted = $disk.ParentPath, $disk.ParentId) {
        $disk = Read-Disk $Path
        if ($wanted -and $disk.Id -ne $wanted) { throw "The chain of disks is broken at $Path." }
        $disk.Path = $Path
        $disk
    }
}

function Get-Data([string]$Path) {
    foreach ($disk in @(Get-Chain $Path)) { if ($null -ne $disk.Data) { return $disk.Data } }
}

function Write-Child([string]$Path, [string]$ParentPath) {
    $parent = @(Get-Chain $ParentPath)[0]
    Write-Record $Path @{ Id = [guid]::NewGuid(); Size = $parent.Size; ParentPath = $ParentPath; ParentId = $parent.Id }
}

function Assert-Detached([string]$Path) {
    foreach ($record in Read-Records vms) {
        $drives = $record.Drives + @($record.Snapshots.Drives)
        if ($record.State -ne 'Off' -and $Path -in $drives.Path) { throw "$Path is attached." }
    }
}

function Assert-NewDisk([string]$Path) {
    Assert-Local $Path
    if ([IO.File]::Exists($Path) -or -not $Path.EndsWith('.vhdx')) { throw "$Path exists, or is not a VHDX." }
}

function Get-VHD {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][string]$Path)
    Enter-Cmdlet $MyInvocation
    $disk = Read-Disk $Path
    [pscustomobject]@{ Size = [uint64]$disk.Size; ParentPath = $disk.ParentPath }
}

function New-VHD {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][string]$Path,
        [Parameter(Mandatory, ParameterSetName = 'DynamicWithoutSource')][uint64]$SizeBytes,
        [Parameter(ParameterSetName = 'DynamicWithoutSource')][switch]$Dynamic,
        [Parameter(Mandatory, ParameterSetName = 'Differencing')][string]$ParentPath,
        [Parameter(ParameterSetName = 'Differencing')][switch]$Differencing
    )
    Enter-Cmdlet $MyInvocation
    Assert-NewDisk $Path
    if ($ParentPath) { Write-Child $Path $ParentPath }
    else { Write-Record $Path @{ Id = [guid]::NewGuid(); Size = $SizeBytes; ParentPath = ''; Data = '' } }
    [pscustomobject]@{ Path = $Path }
}

function Set-VHD {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][string]$Path, [Parameter(Mandatory)][string]$ParentPath)
    Enter-Cmdlet $MyInvocation
    Assert-Detached $Path
    $disk = Read-Disk $Path
    if ($disk.ParentId -ne (Read-Disk $ParentPath).Id) { throw 'That is another parent.' }
    $disk.ParentPath = $ParentPath
    Write-Record $Path $disk
}

function Resize-VHD {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][string]$Path, [Parameter(Mandatory)][uint64]$SizeBytes)
    Enter-Cmdlet $MyInvocation
    Assert-Detached $Path
    $disk = Read-Disk $Path
    if ($SizeBytes -lt $disk.Size) { throw 'That is below the minimum size.' }
    $disk.Size = $SizeBytes
    Write-Record $Path $disk
}

function Convert-VHD {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][string]$Path, [Parameter(Mandatory)][string]$DestinationPath,
        [ValidateSet('Dynamic')]$VHDType
    )
    Enter-Cmdlet $MyInvocation
    Assert-Detached $Path
    Assert-NewDisk $DestinationPath
    $draft = "$(Get-Here)/drafts/$([guid]::NewGuid())"
    $file = [IO.File]::Create($draft)
    $file.Write([Text.Encoding]::Latin1.GetBytes([string](Get-Data $Path)))
    $file.SetLength((Read-Disk $Path).Size)
    $file.Dispose()
    Invoke-Qemu qemu-img convert -f raw -O vhdx -o block_size=1M $draft $DestinationPath
    [IO.File]::Delete($draft)
}

function Checkpoint-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [string]$SnapshotName)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id
    if ($record.Snapshots) { throw 'The stand-in keeps one checkpoint.' }
    $record.Snapshots = @(@{ Name = $SnapshotName; Drives = (Read-VM $VM.Id).Drives })
    foreach ($drive in $record.Drives) {
        $child = $drive.Path -replace '\.vhdx$', "_$([guid]::NewGuid()).avhdx"
        Write-Child $child $drive.Path
        $drive.Path = $child
    }
    Write-VM $record
}

function Get-VMSnapshot {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    foreach ($snapshot in (Read-VM $VM.Id).Snapshots) { New-Typed VMSnapshot $snapshot $VM.Id }
}

function Remove-VMSnapshot {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VMSnapshot')]$VMSnapshot)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VMSnapshot.VMId
    foreach ($drive in $record.Drives) {
        $child, $parent, $null = Get-Chain $drive.Path
        if ($null -ne $child.Data) { $parent.Data = $child.Data }
        Write-Record $parent.Path $parent
        [IO.File]::Delete($child.Path)
        $drive.Path = $parent.Path
    }
    $record.Snapshots = @()
    Write-VM $record
}
