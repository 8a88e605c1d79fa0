# End a live migration to this guest. Answers false while one is still under way.
# A file in the place of the folder `live` makes any later Move-VM fail.
Lock-Guest
Assert-HyperV
if (-not (Test-Mark incoming)) { return $true }
$server = $Request.guest.Split('_')[0]
$jobs = @(Get-CimInstance -Namespace $Virtualization -ClassName Msvm_PlannedComputerSystem |
    Where-Object ElementName -EQ $server | ForEach-Object { Get-Migration $_.Name })
foreach ($job in $jobs) { Stop-Migration $job }
if ($jobs) { return $false }

$vm = Find-VM
if ($vm) {
    Mount-ConfigDrive $vm
    Clear-Mark incoming
} else {
    # Windows refuses this while a migration has files open there.
    $live = Get-GuestPath live
    if ([IO.Directory]::Exists($live)) { [IO.Directory]::Move($live, (Get-GuestPath ([IO.Path]::GetRandomFileName()))) }
    Set-Mark live
}
$true
