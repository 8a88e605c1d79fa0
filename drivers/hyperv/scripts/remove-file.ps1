Remove-File (Get-FilePath)
