$null = Get-PresentVM
$log = Get-ConsolePath $Request.guest
$text = New-Object IO.MemoryStream
foreach ($path in "$log.1", $log) {
    if (-not [IO.File]::Exists($path)) { continue }
    $file = Open-Shared $path
    try {
        $file.Position = [Math]::Max([long]0, $file.Length - $Request.bytes)
        $file.CopyTo($text)
    } finally { $file.Dispose() }
}
[Convert]::ToBase64String($text.ToArray())
