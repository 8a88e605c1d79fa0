"""What Windows PowerShell 5.1 has, as far as the scripts need it. Look a thing up there before adding it here."""

# What the parser of PowerShell 7 has gained, and the variables that 5.1 lacks.
NEW_SYNTAX = {
    *("QuestionMark", "QuestionQuestion", "QuestionQuestionEquals", "QuestionDot", "QuestionLBracket", "AndAnd"),
    *("OrOr", "Clean", "Background", "GenericCall", "LeadingPipe", "NewNumber", "NewEscape"),
}
NEW_VARIABLES = ("iswindows", "islinux", "ismacos", "iscoreclr", "psstyle", "psnative", "enabledexperimental")

# reference.py checks these against Microsoft's reference for 5.1. The stand-in has the commands of Hyper-V and CIM.
COMMANDS = {
    "ConvertFrom-Json": {"InputObject"},
    "ConvertTo-Json": {"InputObject", "Depth", "Compress"},
    "ForEach-Object": set(),
    "Get-Command": set(),
    "New-Object": set(),
    "Select-Object": {"First"},
    "Set-StrictMode": {"Version"},
    "Sort-Object": set(),
    "Start-Sleep": {"Milliseconds"},
    "Where-Object": {"EQ", "NE"},
    "Write-Verbose": set(),
}

# Of .NET Framework 4.6, under System. A method has its number of arguments, since later releases add overloads.
TYPES = """
    AppDomain BitConverter Boolean Console Convert DateTime Guid Int32 Int64 Math String String[] UInt16
    Collections.ArrayList Collections.Hashtable Management.Automation.ScriptBlock Security.Cryptography.SHA256
    IO.BinaryReader IO.Directory IO.DirectoryInfo IO.File IO.FileInfo IO.FileStream IO.MemoryStream IO.Path IO.Stream
    IO.Compression.CompressionLevel IO.Compression.CompressionMode IO.Compression.DeflateStream
    IO.Pipes.NamedPipeClientStream Text.Encoding Text.RegularExpressions.Regex
    Threading.AbandonedMutexException Threading.Mutex
"""
MEMBERS = """
    .Add/1 .ComputeHash/1 .Connect/1 .ContainsKey/1 .CopyTo/1 .CopyToAsync/1 .Create/0 .Delete/0 .Delete/1 .Dispose/0
    .Flush/0 .Flush/1 .GetBytes/1 .GetData/1 .GetDirectories/1 .GetFileSystemInfos/0 .GetString/1 .ReadBytes/1
    .ReadLine/0 .ReleaseMutex/0 .Remove/1 .Replace/2 .SetData/2 .SetLength/1 .Split/1 .ToArray/0 .ToLower/0
    .ToUniversalTime/0 .WaitOne/1 .Write/3 .WriteLine/1
    AppDomain.CurrentDomain BinaryReader.new/1 BitConverter.ToString/1 CompressionLevel.Fastest
    CompressionMode.Decompress Console.In Console.Out Convert.FromBase64String/1 Convert.ToBase64String/1
    DateTime.UtcNow DeflateStream.new/2 Encoding.UTF8 Math.Max/2 MemoryStream.new/1 SHA256.Create/0
    Directory.CreateDirectory/1 Directory.Delete/2 Directory.Exists/1 Directory.GetDirectories/1 Directory.GetFiles/2
    Directory.Move/2 File.Copy/3 File.Create/1 File.Delete/1 File.Exists/1 File.GetLastWriteTimeUtc/1 File.Move/2
    File.Open/3 File.Open/4 File.SetLastWriteTimeUtc/2
    Path.Combine/1 Path.Combine/2 Path.Combine/3 Path.Combine/4 Path.GetDirectoryName/1 Path.GetFileName/1
    Path.GetFileNameWithoutExtension/1 Path.GetFullPath/1 Path.GetRandomFileName/0 regex.Escape/1 scriptblock.Create/1
"""


def has(use, stand_in):
    """`use` is a line of list-uses.ps1, and `stand_in` the output of list-parameters.ps1."""
    match use.split():
        case ["syntax", kind]:
            return kind not in NEW_SYNTAX
        case ["variable", name]:
            return not name.lower().rpartition(":")[2].startswith(NEW_VARIABLES)
        case ["type", name]:
            return name.removeprefix("System.") in TYPES.split()
        case ["member", name]:
            return name in MEMBERS.split()
        case ["command", name]:
            return name in COMMANDS or name in stand_in
        case ["command", name, "@"]:
            # What is splatted is seen only when it runs, and only the stand-in then binds as Windows does.
            return name in stand_in
        case ["command", name, parameter]:
            sets = stand_in.get(name) or [COMMANDS.get(name, ())]
            return parameter == "-ErrorAction" or any(parameter[1:] in each for each in sets)
    return False
