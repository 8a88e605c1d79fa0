# Remove the images, whole or half sent, that no guest has needed for so many seconds.
Lock-Images
$removed = @()
if ([IO.Directory]::Exists($Images) -and [IO.Directory]::Exists($Guests)) {
    $needed = @([IO.Directory]::GetDirectories($Guests) |
        ForEach-Object { [IO.Directory]::GetFiles($_, 'needs-*') } | ForEach-Object { [IO.Path]::GetFileName($_) })
    foreach ($used in [IO.Directory]::GetFiles($Images, '*.used')) {
        $name = [IO.Path]::GetFileNameWithoutExtension($used)
        if ("needs-$name" -in $needed) {
            Update-File $used
        } elseif (([DateTime]::UtcNow - [IO.File]::GetLastWriteTimeUtc($used)).TotalSeconds -gt $Request.seconds) {
            foreach ($ending in '', '.partial', '.used') { Remove-File ([IO.Path]::Combine($Images, "$name$ending")) }
            $removed += $name
        }
    }
}
@{ removed = $removed }
