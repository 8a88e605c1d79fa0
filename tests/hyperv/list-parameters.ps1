# The parameter sets of the stand-in's commands, as JSON.
$common = [Management.Automation.PSCmdlet]::CommonParameters
$commands = @{}
foreach ($command in (Import-Module Hyper-V -PassThru).ExportedFunctions.Values) {
    $commands[$command.Name] = @(foreach ($set in $command.ParameterSets) {
        $parameters = @{}
        foreach ($parameter in $set.Parameters.Where({ $_.Name -notin $common })) {
            $named = $parameter.Attributes.Where({ $_ -is [PSTypeNameAttribute] })
            $parameters[$parameter.Name] = @{
                mandatory = $parameter.IsMandatory
                type = $named ? $named[0].PSTypeName : $parameter.ParameterType.Name
                values = @($parameter.Attributes.ForEach({ $_.ValidValues }).Where({ $_ }))
            }
        }
        $parameters
    })
}
ConvertTo-Json -InputObject $commands -Depth 5 -Compress
