# The far end of the command transport. Only ASCII crosses, so no code page or byte order mark can change it.
while ($null -ne ($script = [Console]::In.ReadLine())) {
    $block = [scriptblock]::Create([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($script)))
    $answer = [string](& $block -Json ([Console]::In.ReadLine()))
    [Console]::Out.WriteLine("`nANSWER " + [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($answer)))
    [Console]::Out.Flush()
}
