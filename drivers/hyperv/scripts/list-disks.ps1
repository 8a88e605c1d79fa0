# The disks of a stopped guest, each with its chain of files from the newest to the oldest.
Lock-Guest
$vm = Get-WholeVM
if ((Get-Power $vm) -ne 'stopped') { Deny 'The guest runs on its source, so its disks cannot be copied.' }
$disks = foreach ($drive in Get-Drive $vm) {
    $chain = for ($path = $drive.Path; $path; $path = (Get-VHD -Path $path).ParentPath) {
        @{ path = $path; cached = [IO.Path]::GetDirectoryName($path) -eq $Images }
    }
    @{ bytes = (Get-VHD -Path $drive.Path).Size; chain = @($chain) }
}
@{ disks = @($disks) }
