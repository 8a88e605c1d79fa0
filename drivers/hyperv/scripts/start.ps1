Lock-Guest
$vm = Get-WholeVM
switch (Get-Power $vm) {
    paused { if (-not $Request.paused) { Resume-VM -VM $vm } }
    suspended { Start-VM -VM $vm }
    stopped {
        Mount-ConfigDrive $vm
        Start-VM -VM $vm
        # Hyper-V cannot start a VM paused. This catches it early in its boot.
        if ($Request.paused) { Suspend-VM -VM $vm }
    }
}
Set-Mark running
