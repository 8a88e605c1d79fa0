# For each script in a folder, what it uses of the language, of commands and of .NET, as JSON.
using namespace System.Management.Automation.Language
param([string]$Folder)

$OldNumber = '^-?(0x[0-9a-f]+|[0-9.]+)l?([kmgtp]b)?$'

function Get-TypeName([string]$Name) { ($Name -as [type])?.FullName ?? $Name }

function Get-Use($Node, $OwnFunctions) {
    switch ($Node) {
        { $_ -is [CommandAst] -and $_.GetCommandName() -and $_.GetCommandName() -notin $OwnFunctions } {
            $name = $Node.GetCommandName()
            "command $name"
            if ($name -eq 'New-Object') { "type $(Get-TypeName $Node.CommandElements[1].Value)" }
            foreach ($element in $Node.CommandElements) {
                if ($element -is [CommandParameterAst]) { "command $name -$($element.ParameterName)" }
                if ($element -is [VariableExpressionAst] -and $element.Splatted) { "command $name @" }
            }
        }
        { $_ -is [TypeExpressionAst] -or $_ -is [TypeConstraintAst] } { "type $(Get-TypeName $Node.TypeName.FullName)" }
        { $_ -is [MemberExpressionAst] } {
            $owner = $Node.Static ? $Node.Expression.TypeName.FullName.Split('.')[-1] : ''
            if ($Node -is [InvokeMemberExpressionAst]) { "member $owner.$($Node.Member)/$($Node.Arguments.Count)" }
            elseif ($owner) { "member $owner.$($Node.Member)" }
        }
        { $_ -is [InvokeMemberExpressionAst] -and $_.GenericTypeArguments } { 'syntax GenericCall' }
        { $_ -is [PipelineAst] -and $_.Background } { 'syntax Background' }
        { $_ -is [VariableExpressionAst] } { "variable $($Node.VariablePath.UserPath)" }
    }
}

function Get-TokenUse($Tokens) {
    $previous = $null
    foreach ($token in $Tokens) {
        "syntax $($token.Kind)"
        if ($token.Kind -eq 'Pipe' -and $previous -eq 'NewLine') { 'syntax LeadingPipe' }
        if ($token.Kind -eq 'Number' -and $token.Text -notmatch $OldNumber) { 'syntax NewNumber' }
        if ($token -is [StringExpandableToken]) {
            if ($token.Text -cmatch '`(e|u\{)') { 'syntax NewEscape' }
            Get-TokenUse $token.NestedTokens
        }
        $previous = $token.Kind
    }
}

$scripts = @{}
foreach ($path in [IO.Directory]::GetFiles($Folder)) {
    $tokens = $errors = $null
    $tree = [Parser]::ParseFile($path, [ref]$tokens, [ref]$errors)
    $scripts[[IO.Path]::GetFileNameWithoutExtension($path)] = @{
        Nodes = @($tree.FindAll({ $true }, $true)); Tokens = $tokens; Errors = $errors
    }
}
$uses = @{}
foreach ($name in $scripts.Keys) {
    $script = $scripts[$name]
    $functions = @($scripts['_library'].Nodes + $script.Nodes).Where({ $_ -is [FunctionDefinitionAst] }).Name
    $uses[$name] = @(
        foreach ($failure in $script.Errors) { "error $($failure.Message)" }
        Get-TokenUse $script.Tokens
        foreach ($node in $script.Nodes) { Get-Use $node $functions }
    )
}
ConvertTo-Json -InputObject $uses -Compress
