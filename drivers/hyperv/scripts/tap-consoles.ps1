# A VM's serial port is a named pipe. Tasks copy each to its log for as long as this session lasts.
$taps = [AppDomain]::CurrentDomain.GetData("wharfinger-taps $($Request.root)")
if ($null -eq $taps) {
    $taps = @{}
    [AppDomain]::CurrentDomain.SetData("wharfinger-taps $($Request.root)", $taps)
}
foreach ($name in @($taps.Keys)) {
    $tap = $taps[$name]
    if ($tap.Task.IsCompleted -or $tap.Log.Length -gt $Request.limit) {
        $tap.Pipe.Dispose()
        $tap.Log.Dispose()
        $taps.Remove($name)
    }
}
foreach ($vm in Get-EveryVM) {
    $name = Get-GuestName $vm
    if (-not $name -or $taps.ContainsKey($name) -or (Get-Power $vm) -ne 'running') { continue }
    $pipe = New-Object IO.Pipes.NamedPipeClientStream '.', "wharfinger-$($vm.Id)", 'InOut', 'Asynchronous'
    try {
        $pipe.Connect(1)
        $path = New-Object IO.FileInfo (Get-ConsolePath $name)
        $path.Directory.Create()
        if ($path.Exists -and $path.Length -gt $Request.limit) {
            Remove-File "$($path.FullName).1"
            [IO.File]::Move($path.FullName, "$($path.FullName).1")
        }
        $log = New-Object IO.FileStream $path.FullName, 'Append', 'Write', 'ReadWrite, Delete', 1
        $taps[$name] = @{ Pipe = $pipe; Log = $log; Task = $pipe.CopyToAsync($log) }
    } catch {
        # Someone else has the pipe, or the disk is full. The next look tries again.
        $pipe.Dispose()
    }
}
