# Where a guest stands in its live migration: here, moving or gone. The lock is taken while move-vm runs.
$idle = Request-Lock 0
$vm = Get-PresentVM
$jobs = @(if ($vm) { Get-Migration $vm.Id })
if ($Request.abort) { foreach ($job in $jobs) { Stop-Migration $job } }
if ($jobs -or -not $idle) { return 'moving' }

$leaving = "leaving-$($Request.to.guest)"
# The migration may have ended between the two looks above.
$vm = Find-VM
if (-not $vm -and (Test-Mark $leaving)) { return 'gone' }
Mount-ConfigDrive (Get-WholeVM)
Clear-Mark $leaving
'here'
