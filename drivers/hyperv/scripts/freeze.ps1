# Hyper-V's words differ from ours: Suspend-VM pauses, and Save-VM suspends.
Lock-Guest
$vm = Get-WholeVM
$power = Get-Power $vm
if ($power -notin 'running', $Request.power) { Deny "The guest is $power." }
if ($power -eq 'running' -and $Request.power -eq 'paused') { Suspend-VM -VM $vm }
if ($power -eq 'running' -and $Request.power -eq 'suspended') { Save-VM -VM $vm }
