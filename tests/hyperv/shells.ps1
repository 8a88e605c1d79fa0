# Gives each connection from relay.py a runspace. One process serves them all, since starting one takes a second.
param([string]$Socket)

$session = {
    param($Client)
    $stream = [Net.Sockets.NetworkStream]::new($Client, $true)
    try {
        $Reader, $Writer = [IO.StreamReader]::new($stream), [IO.StreamWriter]::new($stream)
        $global:StandInHost = $Reader.ReadLine()
        $command = [Text.Encoding]::Unicode.GetString([Convert]::FromBase64String($Reader.ReadLine()))
        & ([scriptblock]::Create($command.Replace('[Console]::In', '$Reader').Replace('[Console]::Out', '$Writer')))
    } finally { $stream.Dispose() }
}

$pool = [runspacefactory]::CreateRunspacePool(1, 100)
$pool.Open()
$listener = [Net.Sockets.Socket]::new('Unix', 'Stream', 'Unspecified')
$listener.Bind([Net.Sockets.UnixDomainSocketEndPoint]::new("$Socket.new"))
$listener.Listen()
[IO.File]::Move("$Socket.new", $Socket)
while ($true) {
    $shell = [powershell]::Create().AddScript($session).AddArgument($listener.Accept())
    $shell.RunspacePool = $pool
    $null = $shell.BeginInvoke()
}
