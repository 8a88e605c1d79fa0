Lock-Guest
Remove-GuestVM
$log = Get-ConsolePath $Request.guest
Remove-File $log
Remove-File "$log.1"
if ([IO.Directory]::Exists((Get-GuestPath))) { [IO.Directory]::Delete((Get-GuestPath), $true) }
