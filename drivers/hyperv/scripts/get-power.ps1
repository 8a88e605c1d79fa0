$vm = Find-VM
if ($vm) { Get-Power $vm }
elseif ([IO.Directory]::Exists((Get-GuestPath)) -and -not (Test-Mark incoming)) { 'stopped' }
else { 'absent' }
