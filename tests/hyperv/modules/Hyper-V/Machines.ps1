# VMs and their power. A guest whose root disk begins with "boots" has a console, and shuts down when asked.

function ConvertTo-VM($Record) {
    [pscustomobject]@{
        PSTypeName = 'VirtualMachine'
        Id = [guid]$Record.Id
        Name = $Record.Name
        Path = $Record.Path
        State = $Record.State
        OperationalStatus = @('Ok')
        ProcessorCount = $Record.ProcessorCount
        MemoryStartup = $Record.MemoryStartup
        Uptime = $Record.State -eq 'Off' ? [timespan]0 : [datetime]::UtcNow - [datetime][long]$Record.Started
    }
}

function Set-State($VM, [string[]]$From, [string]$To) {
    $record = Open-VM $VM.Id $From
    $record.State = $To
    Write-VM $record
}

function Test-Boots($Record) { $Record.Drives -and (Get-Data $Record.Drives[0].Path).StartsWith('boots') }

function Start-Console($Record) {
    $name = $Record.ComPort -replace '^\\\\\.\\pipe\\'
    $pipe = [IO.Pipes.NamedPipeServerStream]::new($name, 'InOut', -1)
    $null = [powershell]::Create().AddScript({
        param($pipe, $text)
        $pipe.WaitForConnection()
        try { $pipe.Write([Text.Encoding]::UTF8.GetBytes($text)) } finally { $pipe.Dispose() }
    }).AddArgument($pipe).AddArgument("GUEST-READY $($Record.Name)`n").BeginInvoke()
}

function Get-VM {
    [CmdletBinding(PositionalBinding = $false, DefaultParameterSetName = 'Name')]
    param([Parameter(ParameterSetName = 'Id')][guid]$Id)
    Enter-Cmdlet $MyInvocation
    foreach ($record in $Id ? (Read-VM $Id) : (Read-Records vms)) { ConvertTo-VM $record }
}

function New-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [string]$Name, [long]$MemoryStartupBytes = 1GB, [switch]$NoVHD, [string]$Path = "$(Get-Here)/default",
        [ValidateSet(1, 2)][int16]$Generation = 1
    )
    Enter-Cmdlet $MyInvocation
    Assert-Local $Path
    if ($MemoryStartupBytes % 2MB -or $MemoryStartupBytes -lt 32MB) { throw 'The size of the memory is not valid.' }
    $record = @{
        Id = [string][guid]::NewGuid(); Name = $Name; Path = "$Path/$Name"; Generation = $Generation
        State = 'Off'; Started = 0; MemoryStartup = $MemoryStartupBytes; ProcessorCount = 1
        AutomaticStartAction = 'StartIfRunning'; SecureBoot = $Generation -eq 2
        Drives = @(); Snapshots = @()
        Dvds = @(if ($Generation -eq 1) { @{ ControllerNumber = 1; ControllerLocation = 0; Path = $null } })
        Adapters = @(@{ Name = 'Network Adapter'; MacAddress = '000000000000'; SwitchName = $null })
    }
    $null = [IO.Directory]::CreateDirectory("$($record.Path)/Virtual Machines")
    Write-VM $record
    ConvertTo-VM $record
}

function Set-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM,
        [long]$ProcessorCount, [switch]$StaticMemory, [string]$Notes,
        [ValidateSet('Nothing', 'StartIfRunning', 'Start')]$AutomaticStartAction,
        [ValidateSet('TurnOff', 'Save', 'ShutDown')]$AutomaticStopAction,
        [ValidateSet('Disabled', 'Production', 'ProductionOnly', 'Standard')]$CheckpointType
    )
    dynamicparam {
        $later, $name = [Management.Automation.RuntimeDefinedParameterDictionary]::new(), 'AutomaticCheckpointsEnabled'
        if (-not (Test-Switch server-2016)) {
            $later[$name] = [Management.Automation.RuntimeDefinedParameter]::new($name, [bool], [Parameter]::new())
        }
        $later
    }
    end {
        Enter-Cmdlet $MyInvocation
        $record = Open-VM $VM.Id Off
        foreach ($name in @($PSBoundParameters.Keys) -ne 'VM') {
            $record[$name] = $name -eq 'StaticMemory' ? [bool]$StaticMemory : $PSBoundParameters[$name]
        }
        Write-VM $record
    }
}

function Remove-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [switch]$Force)
    Enter-Cmdlet $MyInvocation
    if (-not $Force) { throw 'Nobody is there to confirm.' }
    $null = Open-VM $VM.Id Off, Saved
    [IO.File]::Delete("$(Get-Here)/vms/$($VM.Id)")
}

function Start-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    $record = Open-VM $VM.Id Off, Saved
    foreach ($dvd in $record.Dvds) { if ($dvd.Path) { Assert-Medium $dvd.Path } }
    foreach ($drive in $record.Drives) { $null = Get-Chain $drive.Path }
    if ($record.State -eq 'Off') {
        $record.Started = [datetime]::UtcNow.Ticks
        if (Test-Boots $record) { Start-Console $record }
    }
    $record.State = 'Running'
    Write-VM $record
}

function Stop-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM, [switch]$TurnOff, [switch]$Force)
    Enter-Cmdlet $MyInvocation
    if (-not ($TurnOff -and $Force)) { throw 'This would wait for the guest, or ask a question.' }
    Set-State $VM Running, Paused, Off Off
}

function Suspend-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    Set-State $VM Running Paused
}

function Resume-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    Set-State $VM Paused Running
}

function Save-VM {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    Set-State $VM Running, Paused Saved
}

function Remove-VMSavedState {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][PSTypeName('VirtualMachine')]$VM)
    Enter-Cmdlet $MyInvocation
    Set-State $VM Saved Off
}
