# A guest that is off, and has the mark `running` from before the host's last boot, has lost power.
$boot = (Get-CimInstance -ClassName Win32_OperatingSystem -Property LastBootUpTime).LastBootUpTime.ToUniversalTime()

function Get-MarkAge([string]$Guest) {
    # .NET dates a missing file in 1601.
    $time = [IO.File]::GetLastWriteTimeUtc((Get-GuestPath running $Guest))
    if ($time.Year -le 1601) { 'none' } elseif ($time -lt $boot) { 'earlier boot' } else { 'this boot' }
}

# For a guest that stopped by itself, or was started by hand.
function Update-Mark([string]$Guest, [guid]$VMId) {
    if (-not (Request-Lock 0 $Guest)) { return }
    try {
        if ((Get-Power (Get-VM -Id $VMId)) -in 'running', 'paused') { Set-Mark running $Guest }
        elseif ((Get-MarkAge $Guest) -eq 'this boot') { Clear-Mark running $Guest }
    } catch {
        Write-Verbose "A host with a full disk must go on reporting: $_"
    }
}

$ours = @{}
$foreign = @()
foreach ($vm in Get-EveryVM) {
    $name, $power = (Get-GuestName $vm), (Get-Power $vm)
    if (-not $name) {
        $foreign += @{ id = [string]$vm.Id; name = $vm.Name; power = $power }
        continue
    }
    $age = Get-MarkAge $name
    if (($power -in 'running', 'paused') -ne ($age -eq 'this boot')) { Update-Mark $name $vm.Id }
    $ours[$name] = @{ power = $power; lost_power = $power -eq 'stopped' -and $age -eq 'earlier boot' }
}
if ([IO.Directory]::Exists($Guests)) {
    foreach ($path in [IO.Directory]::GetDirectories($Guests)) {
        $name = [IO.Path]::GetFileName($path)
        if (-not $ours.ContainsKey($name)) {
            $power = if (Test-Mark incoming $name) { 'absent' } else { 'stopped' }
            $ours[$name] = @{ power = $power; lost_power = $false }
        }
    }
}
@{ guests = $ours; foreign = $foreign }
