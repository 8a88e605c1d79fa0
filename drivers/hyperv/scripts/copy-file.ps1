Lock-Guest
[IO.File]::Copy($Request.source, (Get-FilePath), $true)
