# A new disk: a child of `parent` if there is one, or else blank. Any that an earlier try left is replaced.
Lock-Guest
$path = Get-FilePath
Remove-File $path
if ($Request.parent) { $null = New-VHD -Path $path -ParentPath (Use-Parent) -Differencing }
else { $null = New-VHD -Path $path -SizeBytes $Request.bytes -Dynamic }
