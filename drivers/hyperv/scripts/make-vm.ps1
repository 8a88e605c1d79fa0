# Make the VM, stopped, around files that are in the guest's folder.
Lock-Guest
$machine = $Request.machine
foreach ($disk in $machine.disks) {
    $path = Get-GuestPath "$($disk.name).vhdx"
    if ((Get-VHD -Path $path).Size -lt $disk.bytes) { Resize-VHD -Path $path -SizeBytes $disk.bytes }
}

$new = @{
    Name = $Request.guest.Split('_')[0]
    Path = Get-GuestPath
    Generation = $machine.generation
    MemoryStartupBytes = $machine.memory_bytes
}
Remove-GuestVM
$vm = New-VM @new -NoVHD
$settings = @{
    ProcessorCount = $machine.vcpus
    Notes = $machine.notes
    # After a boot, a guest may have been evacuated. Only the conductor knows whether it may start.
    AutomaticStartAction = 'Nothing'
    AutomaticStopAction = 'ShutDown'
    CheckpointType = 'Production'
}
# Server 2016 takes no automatic checkpoints, and lacks the parameter.
if ((Get-Command Set-VM).Parameters.ContainsKey('AutomaticCheckpointsEnabled')) {
    $settings.AutomaticCheckpointsEnabled = $false
}
Set-VM -VM $vm -StaticMemory @settings
Set-VMProcessor -VM $vm -CompatibilityForMigrationEnabled $machine.portable_cpu
Set-VMComPort -VM $vm -Number 1 -Path "\\.\pipe\wharfinger-$($vm.Id)"

$bus = if ($machine.generation -eq 1) { 'IDE' } else { 'SCSI' }
$slot = 0
foreach ($disk in $machine.disks) {
    $path = Get-GuestPath "$($disk.name).vhdx"
    Add-VMHardDiskDrive -VM $vm -ControllerType $bus -ControllerNumber 0 -ControllerLocation ($slot++) -Path $path
}
if ($machine.generation -eq 1) {
    Set-VMBios -VM $vm -StartupOrder IDE, CD, LegacyNetworkAdapter, Floppy
} else {
    # Only generation 1 comes with a DVD drive, and generation 2 comes with Secure Boot on.
    Add-VMDvdDrive -VM $vm -ControllerNumber 0 -ControllerLocation 2
    Set-VMFirmware -VM $vm -FirstBootDevice @(Get-Drive $vm)[0] -EnableSecureBoot Off
}
Mount-ConfigDrive $vm

# New-VM always adds an adapter of its own.
foreach ($adapter in @(Get-VMNetworkAdapter -VM $vm)) { Remove-VMNetworkAdapter -VMNetworkAdapter $adapter }
foreach ($nic in $machine.nics) {
    $connection = if ($nic.switch) { @{ SwitchName = $nic.switch } } else { @{} }
    Add-VMNetworkAdapter -VM $vm -Name $nic.port_id -StaticMacAddress $nic.mac @connection
}
Set-Mark whole
