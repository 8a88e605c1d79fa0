Lock-Guest
$vm = Get-PresentVM
if ($vm) { Stop-Hard $vm }
Clear-Mark running
