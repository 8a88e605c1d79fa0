# Ask the guest's integration service to shut it down, without waiting. Answers whether the guest still runs.
$vm = Get-PresentVM
if (-not $vm -or (Get-Power $vm) -ne 'running') { return $false }
$service = Get-CimInstance -Namespace $Virtualization -ClassName Msvm_ShutdownComponent -Filter "SystemName='$($vm.Id)'"
if ($service) { Invoke-Quietly $service InitiateShutdown @{ Force = $true; Reason = 'Stopped by its owner.' } }
$true
