# Live migration. Both hosts show a job while it lasts, and either may end it. It lasts while `hold/Move-VM` exists.

function Copy-Chain([string]$Path, [string]$Folder) {
    $chain = @(Get-Chain $Path)
    foreach ($disk in $chain) {
        $copy = "$Folder/$([IO.Path]::GetFileName($disk.Path))"
        [IO.File]::Copy($disk.Path, $copy)
        if ($disk.ParentPath) {
            $disk.ParentPath = "$Folder/$([IO.Path]::GetFileName($disk.ParentPath))"
            Write-Record $copy $disk
        }
    }
    $chain.Path
}

function Assert-Compatible($Record, [string]$There) {
    if (-not [IO.Directory]::Exists($There) -or (Test-Switch off $There)) { throw 'The destination does not answer.' }
    if ((Test-Switch no-migration) -or (Test-Switch no-migration $There)) { throw 'Migration is not enabled.' }
    if ($Record.Dvds.Where({ $_.Path })) { throw 'The destination lacks the ISO file.' }
    foreach ($adapter in $Record.Adapters.Where({ $_.SwitchName })) {
        if (-not (Test-Switch "switches/$($adapter.SwitchName)" $There)) { throw 'The destination lacks the switch.' }
    }
}

function Move-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [Parameter(Mandatory)][string]$DestinationHost,
        [switch]$IncludeStorage, [string]$DestinationStoragePath, [switch]$RetainVhdCopiesOnSource
    )
    Enter-Cmdlet $MyInvocation
    $here = Get-Here
    $there = "$([IO.Path]::GetDirectoryName($here))/$DestinationHost"
    $record = Open-VM $VM.Id
    Assert-Compatible $record $there
    if (-not ($IncludeStorage -and $DestinationStoragePath.StartsWith("$there/"))) { throw 'No storage is shared.' }
    $folder = [IO.Directory]::CreateDirectory("$DestinationStoragePath/Virtual Hard Disks").FullName
    $jobs = "$here/jobs/$($VM.Id)", "$there/jobs/$($VM.Id)"
    try {
        foreach ($job in $jobs) { Write-Record $job @{ Id = $VM.Id; Name = $VM.Name; Incoming = $job -ne $jobs[0] } }
        while ($true) {
            if ($jobs.Where({ [IO.File]::Exists($_.Replace('/jobs/', '/ended/')) })) { throw 'It was cancelled.' }
            if (-not (Test-Switch hold/Move-VM)) { break }
            [Threading.Thread]::Sleep(50)
        }
        $moved = foreach ($drive in $record.Drives) {
            Copy-Chain $drive.Path $folder | Select-Object -First ($RetainVhdCopiesOnSource ? 1 : 99)
            $drive.Path = "$folder/$([IO.Path]::GetFileName($drive.Path))"
        }
        $record.Path = $DestinationStoragePath
        [IO.File]::Delete("$here/vms/$($VM.Id)")
        Write-Record "$there/vms/$($VM.Id)" $record
        foreach ($path in $moved) { [IO.File]::Delete($path) }
    } finally {
        foreach ($job in $jobs) { [IO.File]::Delete($job); [IO.File]::Delete($job.Replace('/jobs/', '/ended/')) }
    }
    if (Test-Switch fail/after-Move-VM) { throw 'The VM has moved, and the clean-up was told to fail.' }
}
