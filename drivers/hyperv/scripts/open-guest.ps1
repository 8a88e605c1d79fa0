# Make the guest's folder, from when on it is listed. Answers whether the guest is whole already.
Lock-Guest
$server = $Request.guest.Split('_')[0]
$vms = @(Get-EveryVM)
$folder = [IO.Directory]::CreateDirectory($Guests)
$others = @($vms | Where-Object { $server -in $_.Name, [string]$_.Id -and (Get-GuestName $_) -ne $Request.guest })
$others += @($folder.GetDirectories("${server}_*") | Where-Object Name -NE $Request.guest)
if ($Request.alone -and $others) { Deny 'The host still has another guest of this server.' }
Assert-Switch $Request.nics
$null = [IO.Directory]::CreateDirectory((Get-GuestPath))
(Test-Mark whole) -and [bool]($vms | Where-Object { (Get-GuestName $_) -eq $Request.guest })
