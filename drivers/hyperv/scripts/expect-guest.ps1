# Get ready for a live migration into the folder `live`. Answers whether the guest is still to come.
Lock-Guest
if (Find-VM) { return $false }
if (-not (Get-VMHost).VirtualMachineMigrationEnabled) { Deny 'Live migration is not enabled on the destination host.' }
Assert-Switch $Request.nics
$null = [IO.Directory]::CreateDirectory((Get-GuestPath))
Set-Mark incoming
Set-Mark whole
$true
