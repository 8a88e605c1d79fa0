$file = Open-Shared (Get-FilePath)
try { Get-Sha256 $file } finally { $file.Dispose() }
