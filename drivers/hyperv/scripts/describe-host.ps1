Assert-HyperV
$null = [IO.Directory]::CreateDirectory($Request.root)
$vmHost = Get-VMHost
@{
    cpus = $vmHost.LogicalProcessorCount
    memory_bytes = $vmHost.MemoryCapacity
    disk_bytes = (Get-Volume -FilePath $Request.root).Size
    version = (Get-CimInstance -ClassName Win32_OperatingSystem -Property Version).Version
}
