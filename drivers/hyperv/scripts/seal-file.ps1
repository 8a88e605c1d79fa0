# A file gets its name only once it is whole and on the disk.
$path = Get-FilePath
$written = if ([IO.File]::Exists("$path.partial")) { "$path.partial" } else { $path }
$file = [IO.File]::Open($written, 'Open', 'ReadWrite')
try { $sum = Get-Sha256 $file; $file.Flush($true) } finally { $file.Dispose() }
if ($sum -ne $Request.sha256) { Deny 'A file was damaged on its way to the host.' }
if ($written -ne $path) {
    Remove-File $path
    [IO.File]::Move($written, $path)
}
