Assert-HyperV
(Test-Mark incoming) -and -not (Test-Mark live)
