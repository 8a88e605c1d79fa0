# The virtual size of an image, or 0 if it is still to be sent. The date of the file beside it is that of its last use.
Assert-HyperV
Lock-Images
$path = Get-FilePath
$null = [IO.Directory]::CreateDirectory($Images)
Update-File "$path.used"
if ([IO.File]::Exists($path)) { (Get-VHD -Path $path).Size } else { 0 }
