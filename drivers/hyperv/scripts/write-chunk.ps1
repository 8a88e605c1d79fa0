$path = "$(Get-FilePath).partial"
$packed = [IO.MemoryStream]::new([Convert]::FromBase64String($Request.data))
$file = [IO.File]::Open($path, 'OpenOrCreate', 'Write')
try {
    $file.SetLength($Request.offset)
    $file.Position = $Request.offset
    [IO.Compression.DeflateStream]::new($packed, [IO.Compression.CompressionMode]::Decompress).CopyTo($file)
} finally { $file.Dispose() }
