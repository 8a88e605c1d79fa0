$vm = Get-WholeVM
@{
    uptime_seconds = [long]$vm.Uptime.TotalSeconds
    memory_bytes = $vm.MemoryStartup
    config_drive = [IO.File]::Exists((Get-GuestPath config.iso))
    cpus = $vm.ProcessorCount
    disks = @(Get-Drive $vm).Count
    macs = @(Get-VMNetworkAdapter -VM $vm | ForEach-Object { $_.MacAddress })
}
