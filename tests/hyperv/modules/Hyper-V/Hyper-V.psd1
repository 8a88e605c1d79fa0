@{
    RootModule = 'Hyper-V.psm1'
    ModuleVersion = '2.0'
    FunctionsToExport = @(
        'Get-VM', 'New-VM', 'Set-VM', 'Remove-VM', 'Start-VM', 'Stop-VM', 'Suspend-VM', 'Resume-VM', 'Save-VM'
        'Remove-VMSavedState', 'Checkpoint-VM', 'Get-VMSnapshot', 'Remove-VMSnapshot', 'Move-VM'
        'Set-VMProcessor', 'Set-VMComPort', 'Set-VMBios', 'Set-VMFirmware', 'Add-VMHardDiskDrive', 'Get-VMHardDiskDrive'
        'Add-VMDvdDrive', 'Get-VMDvdDrive', 'Set-VMDvdDrive'
        'Add-VMNetworkAdapter', 'Get-VMNetworkAdapter', 'Remove-VMNetworkAdapter'
        'Get-VHD', 'New-VHD', 'Set-VHD', 'Resize-VHD', 'Convert-VHD', 'Get-VMHost', 'Get-VMSwitch'
        'Get-Volume', 'Get-Service', 'Start-Service', 'Stop-Service', 'Get-CimInstance', 'Invoke-CimMethod'
    )
}
