# The host itself: its size, its management service and its CIM classes.

function Get-VMHost {
    [CmdletBinding(PositionalBinding = $false)]
    param()
    Enter-Cmdlet $MyInvocation
    $migrates = -not (Test-Switch no-migration)
    [pscustomobject]@{ LogicalProcessorCount = 16; MemoryCapacity = 64GB; VirtualMachineMigrationEnabled = $migrates }
}

function Get-VMSwitch {
    [CmdletBinding(PositionalBinding = $false)]
    param()
    Enter-Cmdlet $MyInvocation
    Get-ChildItem "$(Get-Here)/switches" | Select-Object Name
}

function Get-Volume {
    [CmdletBinding(PositionalBinding = $false)]
    param([string]$FilePath)
    if (-not [IO.Directory]::Exists($FilePath)) { throw "There is no $FilePath." }
    [pscustomobject]@{ Size = [uint64]500GB }
}

function Get-Service {
    [CmdletBinding(PositionalBinding = $false)]
    param([ValidateSet('vmms')][string]$Name)
    [pscustomobject]@{ Status = (Test-Switch off) ? 'Stopped' : 'Running' }
}

function Start-Service {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][ValidateSet('vmms')][string]$Name)
    [IO.File]::Delete("$(Get-Here)/off")
}

function Stop-Service {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][ValidateSet('vmms')][string]$Name, [switch]$Force)
    [IO.File]::WriteAllText("$(Get-Here)/off", '')
}

function Get-CimInstance {
    [CmdletBinding(PositionalBinding = $false)]
    param([Parameter(Mandatory)][string]$ClassName, [string]$Namespace, [string]$Filter, [string[]]$Property)
    if ($ClassName -eq 'Win32_OperatingSystem' -and -not $Namespace) {
        $boot = [IO.File]::GetLastWriteTime("$(Get-Here)/boot")
        return [pscustomobject]@{ Version = '10.0.20348'; LastBootUpTime = $boot }
    }
    if ($Namespace -ne 'root\virtualization\v2') { throw "There is no $ClassName in $Namespace." }
    Enter-Cmdlet $MyInvocation
    switch ($ClassName) {
        Msvm_MigrationJob {
            foreach ($job in Read-Records jobs) { New-Typed CimInstance @{ VirtualSystemName = $job.Id; JobState = 4 } }
        }
        Msvm_PlannedComputerSystem {
            foreach ($job in Read-Records jobs) {
                if ($job.Incoming) { New-Typed CimInstance @{ Name = $job.Id; ElementName = $job.Name } }
            }
        }
        Msvm_ShutdownComponent {
            if ($Filter -notmatch "^SystemName='([0-9a-f-]{36})'$") { throw "The query $Filter is not modelled." }
            if ((Read-VM $Matches[1]).State -eq 'Running') { New-Typed CimInstance @{ SystemName = $Matches[1] } }
        }
        default { throw "There is no class $ClassName." }
    }
}

function Invoke-CimMethod {
    [CmdletBinding(PositionalBinding = $false)]
    param(
        [Parameter(Mandatory)][PSTypeName('CimInstance')]$InputObject, [Parameter(Mandatory)][string]$MethodName,
        [Collections.IDictionary]$Arguments
    )
    if ($MethodName -eq 'RequestStateChange' -and $Arguments.RequestedState -is [uint16]) {
        $terminate = $Arguments.RequestedState -eq 4
        if ($terminate) { [IO.File]::WriteAllText("$(Get-Here)/ended/$($InputObject.VirtualSystemName)", '') }
    } elseif ($MethodName -eq 'InitiateShutdown' -and $Arguments.Force -is [bool] -and $Arguments.Reason) {
        $record = Read-VM $InputObject.SystemName
        if (Test-Boots $record) { Set-State $record Running Off }
    } else {
        throw "There is no method $MethodName with those arguments."
    }
    [pscustomobject]@{ ReturnValue = 0 }
}
