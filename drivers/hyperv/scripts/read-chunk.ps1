$file = Open-Shared (Get-FilePath)
try {
    $file.Position = $Request.offset
    $bytes = [IO.BinaryReader]::new($file).ReadBytes($Request.bytes)
} finally { $file.Dispose() }
$packed = New-Object IO.MemoryStream
$packer = [IO.Compression.DeflateStream]::new($packed, [IO.Compression.CompressionLevel]::Fastest)
$packer.Write($bytes, 0, $bytes.Length)
$packer.Dispose()
[Convert]::ToBase64String($packed.ToArray())
