# Returns when the live migration has ended.
Lock-Guest
$vm = Get-WholeVM
if ((Get-Power $vm) -notin 'running', 'paused') { Deny 'The guest is not running.' }
Clear-Mark incoming
Set-Mark "leaving-$($Request.to.guest)"
# Move-VM takes no CD along, and refuses a VM whose CD the destination lacks at the same path. It has its own.
foreach ($dvd in @(Get-VMDvdDrive -VM $vm)) { Set-VMDvdDrive -VMDvdDrive $dvd -Path $null }
$folder = [IO.Path]::Combine($Request.to.root, 'guests', $Request.to.guest, 'live')
# The root disk's parent may be a cached image, which other guests need.
$storage = @{ IncludeStorage = $true; DestinationStoragePath = $folder; RetainVhdCopiesOnSource = $true }
Move-VM -VM $vm -DestinationHost $Request.to.address @storage
