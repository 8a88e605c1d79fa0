# A VM's virtual hardware.

function Open-Generation($VM, [int]$Generation) {
    $record = Open-VM $VM.Id Off
    if ($record.Generation -ne $Generation) { throw "Only a VM of generation $Generation has that." }
    $record
}

function Assert-FreeSlot($Record, [int]$Number, [int]$Location) {
    foreach ($device in $Record.Drives + $Record.Dvds) {
        if ($device.ControllerNumber -eq $Number -and $device.ControllerLocation -eq $Location) { throw 'It is taken.' }
    }
    $numbers, $locations = $Record.Generation -eq 1 ? (2, 2) : (1, 64)
    if ($Number -ge $numbers -or $Location -ge $locations) { throw 'There is no such place for a drive.' }
}

function Assert-Medium([string]$Path) {
    Assert-Local $Path
    if (-not ($Path.EndsWith('.iso') -and [IO.File]::Exists($Path))) { throw "There is no ISO file $Path." }
}

function Set-VMProcessor {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [bool]$CompatibilityForMigrationEnabled)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id Off
    $record.CompatibilityForMigrationEnabled = $CompatibilityForMigrationEnabled
    Write-VM $record
}

function Set-VMComPort {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM,
        [Parameter(Mandatory)][ValidateRange(1, 2)][int]$Number, [string]$Path
    )
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id
    if ($Number -eq 1) { $record.ComPort = $Path }
    Write-VM $record
}

function Set-VMBios {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM,
        [ValidateSet('Floppy', 'CD', 'IDE', 'LegacyNetworkAdapter')][ValidateCount(4, 4)]$StartupOrder
    )
    Enter-Cmdlet $MyInvocation
    $record = Open-Generation $VM 1
    $record.BootsFrom = $StartupOrder[0]
    Write-VM $record
}

function Set-VMFirmware {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [PSTypeName('HardDiskDrive')]$FirstBootDevice,
        [ValidateSet('On', 'Off')]$EnableSecureBoot
    )
    Enter-Cmdlet $MyInvocation
    $record = Open-Generation $VM 2
    if ($FirstBootDevice) { $record.BootsFrom = $FirstBootDevice.Path }
    if ($EnableSecureBoot) { $record.SecureBoot = $EnableSecureBoot -eq 'On' }
    Write-VM $record
}

function Add-VMHardDiskDrive {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [ValidateSet('IDE', 'SCSI')]$ControllerType,
        [int]$ControllerNumber, [int]$ControllerLocation, [string]$Path
    )
    Enter-Cmdlet $MyInvocation
    $record = Open-Generation $VM ($ControllerType -eq 'IDE' ? 1 : 2)
    Assert-FreeSlot $record $ControllerNumber $ControllerLocation
    $null = Get-Chain $Path
    $record.Drives += @{ ControllerNumber = $ControllerNumber; ControllerLocation = $ControllerLocation; Path = $Path }
    Write-VM $record
}

function Get-VMHardDiskDrive {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory, ParameterSetName = 'VMObject')][PSTypeName('VirtualMachine')]$VM,
        [Parameter(Mandatory, ParameterSetName = 'VMSnapshot')][PSTypeName('VMSnapshot')]$VMSnapshot
    )
    Enter-Cmdlet $MyInvocation
    $drives = @(($VM ? (Read-VM $VM.Id) : $VMSnapshot).Drives)
    # The reference promises no order.
    [array]::Reverse($drives)
    foreach ($drive in $drives) { New-Typed HardDiskDrive $drive }
}

function Add-VMDvdDrive {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [int]$ControllerNumber, [int]$ControllerLocation)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id Off
    Assert-FreeSlot $record $ControllerNumber $ControllerLocation
    $record.Dvds += @{ ControllerNumber = $ControllerNumber; ControllerLocation = $ControllerLocation; Path = $null }
    Write-VM $record
}

function Get-VMDvdDrive {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    foreach ($dvd in (Read-VM $VM.Id).Dvds) { New-Typed DvdDrive $dvd $VM.Id }
}

function Set-VMDvdDrive {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('DvdDrive')]$VMDvdDrive, [string]$Path)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VMDvdDrive.VMId Off, Running, Paused
    if ($Path) { Assert-Medium $Path }
    foreach ($dvd in $record.Dvds) {
        if ($dvd.ControllerLocation -eq $VMDvdDrive.ControllerLocation) { $dvd.Path = $Path ? $Path : $null }
    }
    Write-VM $record
}

function Add-VMNetworkAdapter {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [string]$Name,
        [ValidateNotNullOrEmpty()][string]$SwitchName, [ValidatePattern('^[0-9A-F]{12}$')][string]$StaticMacAddress
    )
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id Off
    if ($SwitchName -and -not (Test-Switch "switches/$SwitchName")) { throw "There is no switch $SwitchName." }
    $record.Adapters += @{ Name = $Name; MacAddress = $StaticMacAddress; SwitchName = $PSBoundParameters.SwitchName }
    Write-VM $record
}

function Get-VMNetworkAdapter {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    foreach ($adapter in (Read-VM $VM.Id).Adapters) { New-Typed VMNetworkAdapterBase $adapter $VM.Id }
}

function Remove-VMNetworkAdapter {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VMNetworkAdapterBase')]$VMNetworkAdapter)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VMNetworkAdapter.VMId Off
    $record.Adapters = @($record.Adapters.Where({ $_.Name -ne $VMNetworkAdapter.Name }))
    Write-VM $record
}
