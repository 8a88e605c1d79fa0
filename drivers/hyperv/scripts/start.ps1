Lock-Guest
$vm = Get-WholeVM
switch (Get-Power $vm) {
    paused { Resume-VM -VM $vm }
    suspended { Start-VM -VM $vm }
    stopped { Mount-ConfigDrive $vm; Start-VM -VM $vm }
}
Set-Mark running
