# A copy of a differencing disk still names its parent's old place. Hyper-V checks that this is the same parent.
Lock-Guest
Set-VHD -Path (Get-FilePath) -ParentPath (Use-Parent)
