# Write the root disk to one file with no parent. A guest that runs writes to a checkpoint's child meanwhile.
Lock-Guest
$vm = Get-WholeVM
$name = 'wharfinger-snapshot'

function Get-Checkpoint { Get-VMSnapshot -VM $vm | Where-Object Name -EQ $name }

function Remove-Checkpoint {
    foreach ($checkpoint in @(Get-Checkpoint)) { Remove-VMSnapshot -VMSnapshot $checkpoint }
    # The merge goes on after the cmdlet has returned, and Hyper-V refuses much else until it ends.
    while ((Get-VM -Id $vm.Id).OperationalStatus -contains 'MergingDisks') { Start-Sleep -Milliseconds 500 }
}

Remove-Checkpoint
Remove-File (Get-FilePath)
$copy = Get-GuestPath frozen.vhdx
try {
    if ((Get-Power $vm) -in 'running', 'paused') {
        Checkpoint-VM -VM $vm -SnapshotName $name
        $drives = Get-VMHardDiskDrive -VMSnapshot (Get-Checkpoint) | Sort-Object ControllerNumber, ControllerLocation
        # Convert-VHD takes no disk that is attached.
        [IO.File]::Copy(@($drives)[0].Path, $copy, $true)
        Remove-Checkpoint
        $source = $copy
    } else {
        $source = @(Get-Drive (Get-VM -Id $vm.Id))[0].Path
    }
    Convert-VHD -Path $source -DestinationPath (Get-FilePath) -VHDType Dynamic
} finally {
    Remove-File $copy
    Remove-Checkpoint
}
