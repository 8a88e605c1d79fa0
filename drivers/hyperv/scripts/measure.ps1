$vm = Get-WholeVM
@{
    uptime_seconds = [long]$vm.Uptime.TotalSeconds
    memory_bytes = $vm.MemoryStartup
    cpus = $vm.ProcessorCount
    disks = @(Get-Drive $vm).Count
    macs = @(Get-VMNetworkAdapter -VM $vm | ForEach-Object { $_.MacAddress })
}
