# Remove the VM and its disks, and keep the guest's folder.
Lock-Guest
Remove-GuestVM
foreach ($entry in (New-Object IO.DirectoryInfo (Get-GuestPath)).GetFileSystemInfos()) {
    if ($entry -is [IO.DirectoryInfo]) { $entry.Delete($true) } else { $entry.Delete() }
}
